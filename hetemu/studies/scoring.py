"""Scoring plans for a Problem without simulating them."""

from collections.abc import Iterable, Mapping
from typing import Any

from devices.problem import Problem
from opgraph.errors import InputError, resolve_name
from scheduler import bounds
from scheduler import evaluate as evaluator
from scheduler.partition import as_plan
from scheduler.plan import Plan, Segment
from scheduler.settings import Settings


def evaluate(
    problem: Problem, plan: Plan | Mapping[Any, Any] | Iterable[Segment], objective: str = "latency"
) -> float:
    """The cost of a Plan, or of `{op: device}` with its segments made for it. Lower is better.

    Latency is in milliseconds, throughput in milliseconds between the results of a full pipeline,
    and energy in millijoules. Nothing contends. An invalid plan raises a PlanError.
    """
    objective = resolve_name(str(objective), evaluator.OBJECTIVES, "objective")
    settings = Settings.model_validate({"objective": objective})
    return evaluator.evaluate(problem, as_plan(_checked(problem), plan, settings), objective)


def lower_bound(problem: Problem, objective: str = "latency") -> float:
    """A cost that `evaluate` gives no plan less than."""
    return bounds.lower_bound(_checked(problem), objective)


def _checked(problem: Problem) -> Problem:
    if not isinstance(problem, Problem):
        raise InputError(f"A Problem is needed, not {problem!r:.60}. Call hetemu.problem() first.")
    return problem
