"""A variant of HEFT for graphs with more work than the devices can do at once."""

from math import inf

from devices.problem import Problem
from scheduler.index import index_of
from scheduler.listing.board import earliest_finish, list_schedule
from scheduler.listing.ranks import descending, mean_crossings_ms, mean_times_ms, upward_ranks
from scheduler.plan import Plan
from scheduler.settings import Settings


def thrifty(problem: Problem, settings: Settings, weight: float) -> Plan:
    """An op also pays `weight` times the time that it takes, which others could have used."""
    times = index_of(problem).times

    def rule(op: int, finish_ms: list[float]) -> int:
        pairs = zip(finish_ms, times[op], strict=True)
        return earliest_finish(op, [end + weight * ms if end < inf else end for end, ms in pairs])

    ranks = upward_ranks(problem, mean_times_ms(problem), mean_crossings_ms(problem))
    return list_schedule(problem, settings, descending(ranks), ranks, rule)
