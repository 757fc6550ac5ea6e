"""The strategies that do not search: what `auto` must never lose to."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import inf
from typing import TypeAlias

from devices.problem import Problem
from opgraph.errors import PlanError
from scheduler.plan import Plan, Segment
from scheduler.runtimes.armnn import armnn
from scheduler.settings import Settings
from scheduler.strategies.heft import heft
from scheduler.validate import placement_fault

BuiltIn: TypeAlias = Callable[[Problem, Settings], Plan]

RUNTIME_STRATEGIES: dict[str, BuiltIn] = {
    "armnn": armnn,
}
LIST_STRATEGIES: dict[str, BuiltIn] = {
    "heft": heft,
}


def baseline_plans(problem: Problem, settings: Settings) -> Iterator[Plan]:
    """The plan of each device alone, each runtime and each list scheduler that finds one."""
    for device, name in enumerate(problem.devices):
        able = problem.times_ms[:, device].max(initial=0.0) < inf
        if able and not placement_fault(problem, [device] * len(problem.ops)):
            yield Plan([Segment(name, problem.ops)], f"{name} only")
    for name, strategy in (RUNTIME_STRATEGIES | LIST_STRATEGIES).items():
        with suppress(PlanError):
            yield Plan(strategy(problem, settings).segments, name)
