"""Max-min."""

from devices.problem import Problem
from scheduler.listing.batch import batch_schedule
from scheduler.plan import Plan
from scheduler.settings import Settings


def max_min(problem: Problem, settings: Settings) -> Plan:
    """Of the ready ops, always the one whose earliest finish is latest.

    Ibarra and Kim, Journal of the ACM 24(2), 1977. O(ops x ready ops x devices).
    """
    return batch_schedule(problem, settings, min)
