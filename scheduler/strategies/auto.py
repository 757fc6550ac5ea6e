"""The default strategy."""

from devices.problem import Problem
from scheduler.baselines import baseline_plans
from scheduler.evaluate import evaluate
from scheduler.plan import Plan
from scheduler.room import Room
from scheduler.settings import Settings


def auto(problem: Problem, settings: Settings) -> Plan:
    """The best of every quick strategy."""
    return auto_finalists(problem, settings)[0]


def auto_finalists(problem: Problem, settings: Settings) -> list[Plan]:
    Room(problem)
    plans = list(dict.fromkeys(baseline_plans(problem, settings)))
    best = min(plans, key=lambda plan: evaluate(problem, plan, settings.objective))
    return [Plan(best.segments, "auto", f"from {best.strategy}"), *plans]
