"""The Edge TPU compiler's single cut."""

from math import inf

from devices.problem import Problem
from scheduler.plan import Plan
from scheduler.runtimes.delegation import delegate
from scheduler.runtimes.litert import rounds
from scheduler.settings import Settings


def edgetpu(problem: Problem, settings: Settings) -> Plan:
    """Edge TPU: the first device runs the ops before its first unsupported one, the last the rest.

    After Coral's "TensorFlow models on the Edge TPU". Where a graph branches, "before" is taken
    to mean the order of the file. O(edges x devices).
    """
    ops = range(len(problem.ops))
    cut = next((op for op in ops if problem.times[op][0] == inf), len(ops))
    after_cut = () if settings.multiple_subgraphs else ops[cut:]
    return delegate(problem, rounds, refused=[after_cut, *[ops] * (len(problem.devices) - 1)])
