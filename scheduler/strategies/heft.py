"""HEFT."""

from devices.problem import Problem
from scheduler.listing.board import list_schedule
from scheduler.listing.ranks import descending, mean_crossings_ms, mean_times_ms, upward_ranks
from scheduler.plan import Plan
from scheduler.settings import Settings


def heft(problem: Problem, settings: Settings) -> Plan:
    """Longest path to the end first, each op where it finishes earliest.

    Heterogeneous Earliest Finish Time, with insertion into gaps: Topcuoglu, Hariri and Wu, IEEE
    TPDS 13(3), 2002. O(edges x devices), plus the search for gaps.
    """
    ranks = upward_ranks(problem, mean_times_ms(problem), mean_crossings_ms(problem))
    return list_schedule(problem, settings, descending(ranks), ranks)
