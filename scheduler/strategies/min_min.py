"""Min-min."""

from devices.problem import Problem
from scheduler.listing.batch import batch_schedule
from scheduler.plan import Plan
from scheduler.settings import Settings


def min_min(problem: Problem, settings: Settings) -> Plan:
    """Of the ready ops, always the one that can finish soonest.

    Ibarra and Kim, Journal of the ACM 24(2), 1977. O(ops x ready ops x devices).
    """
    return batch_schedule(problem, settings, lambda finish_ms: -min(finish_ms))
