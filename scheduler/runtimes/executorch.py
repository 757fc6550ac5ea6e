"""ExecuTorch's capability-based partitioner."""

from devices.problem import Problem
from opgraph.errors import InputError, suggest
from scheduler.index import Neighbours
from scheduler.plan import Plan
from scheduler.runtimes.delegation import delegate
from scheduler.settings import Settings


def executorch(problem: Problem, settings: Settings) -> Plan:
    """ExecuTorch: supported ops join the latest partition that they can, connected or not.

    Cost plays no part, and partitions of one op are kept. After `CapabilityBasedPartitioner` in
    pytorch/pytorch, as the Qualcomm backend of pytorch/executorch uses it. O(edges x devices).
    """
    skipped = _skipped(problem, settings.skip_ops)
    return delegate(problem, _partitions, refused=[skipped] * len(problem.devices))


def _skipped(problem: Problem, names: tuple[str, ...]) -> set[int]:
    skipped: set[int] = set()
    for name in names:
        ops = {op for op, kind in enumerate(problem.op_types) if kind.casefold() == name.casefold()}
        if name in problem.op_index:
            ops.add(problem.op_index[name])
        if not ops:
            hint = suggest(name, [*problem.op_types, *problem.ops[:5000]])
            raise InputError(f"skip_ops names {name!r}, but no op has that name or type. {hint}")
        skipped |= ops
    return skipped


def _partitions(before: Neighbours, claimed: list[bool]) -> list[list[int]]:
    """Walking back from the outputs, merge whatever can merge without a cycle.

    Partitions that cannot merge lie on one path, so they can be numbered from the end. A node
    joins the lowest number that no path through an unclaimed node rules out.
    """
    lowest = [0] * len(before)
    reached = [-1] * len(before)
    partitions: dict[int, list[int]] = {}
    for node in reversed(range(len(before))):
        if claimed[node]:
            partitions.setdefault(lowest[node], []).append(node)
            reached[node] = lowest[node]
        for producer in before[node]:
            reached[producer] = max(reached[producer], reached[node])
            lowest[producer] = max(lowest[producer], reached[node] + (not claimed[node]))
    return list(partitions.values())
