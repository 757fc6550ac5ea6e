"""Sufferage."""

from devices.problem import Problem
from scheduler.listing.batch import batch_schedule
from scheduler.plan import Plan
from scheduler.settings import Settings


def sufferage(problem: Problem, settings: Settings) -> Plan:
    """Of the ready ops, always the one that would lose most on its second-best device.

    Maheswaran et al., JPDC 59(2), 1999. O(ops x ready ops x devices).
    """
    return batch_schedule(problem, settings, _loss_ms)


def _loss_ms(finish_ms: list[float]) -> float:
    best = sorted(finish_ms)
    return best[1] - best[0] if len(best) > 1 else 0.0
