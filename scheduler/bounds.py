"""Costs that no plan can beat."""

from itertools import combinations
from math import inf

import numpy as np

from devices.problem import HOST, Floats, Problem
from opgraph.errors import resolve_name
from scheduler.evaluate import OBJECTIVES
from scheduler.index import Index, index_of
from scheduler.validate import require_support

_MOST_DEVICES_IN_SUBSETS = 4
_WEIGHT_ROUNDS = 30


def lower_bound(problem: Problem, objective: str = "latency") -> float:
    """A lower bound on `evaluate`. It relaxes memory limits and streaming, and fuses all it can."""
    objective = resolve_name(str(objective), OBJECTIVES, "objective")
    require_support(problem)
    if not problem.ops:
        return 0.0
    index = index_of(problem)
    if objective == "throughput":
        slowest_ms = float((index.fused_ms + index.launch_ms).min(axis=1).max())
        return max(slowest_ms, _load_ms(index))
    if problem.executor == "parallel":
        latency_ms = max(_path_ms(index, index.fused_ms), _load_ms(index))
    else:
        # Every op costs its least, and those of one path also what they cost above it.
        least_ms = index.fused_ms.min(axis=1, keepdims=True)
        latency_ms = float(least_ms.sum()) + _path_ms(index, index.fused_ms - least_ms)
    if objective == "latency":
        return latency_ms
    return _active_mj(problem) + latency_ms * sum(terms.idle_w for terms in problem.terms)


def lower_bound_ms(problem: Problem) -> float:
    """A latency that no plan beats."""
    return lower_bound(problem)


def _path_ms(index: Index, times_ms: Floats) -> float:
    """The critical path, if every op could be on the best device for each of its readers."""
    crossing, places, host = index.crossing, index.places, index.host
    launch_ms = [*index.launch_ms, 0.0]
    finishes: list[list[tuple[int, float]]] = [[] for _ in range(index.size)] + [[(host, 0.0)]]

    def start_ms(op: int, device: int) -> float:
        latest_ms = launch = launch_ms[device]
        for producer, base in index.inputs[op]:
            arrival_ms = inf
            for source, end_ms in finishes[producer]:
                if source != device:
                    end_ms += crossing[base + source * places + device] + launch
                if end_ms < arrival_ms:
                    arrival_ms = end_ms
            if arrival_ms > latest_ms:
                latest_ms = arrival_ms
        return latest_ms

    for op, row in enumerate(times_ms.tolist()):
        finishes[op] = [(d, start_ms(op, d) + row[d]) for d in index.supported[op]]
    return max(start_ms(HOST, host), *(min([end for _, end in row]) for row in finishes))


def _load_ms(index: Index) -> float:
    """The busiest device, if ops could be split. Each device that is used launches once."""
    times_ms, launch_ms = index.fused_ms, np.array(index.launch_ms)
    if not launch_ms.any() or index.host > _MOST_DEVICES_IN_SUBSETS:
        return _balanced_ms(times_ms, np.zeros(index.host))
    return min(
        _balanced_ms(times_ms[:, used], launch_ms[used])
        for count in index.devices
        for used in map(list, combinations(index.devices, count + 1))
    )


def _balanced_ms(times_ms: Floats, launch_ms: Floats) -> float:
    """Any weighted mean of the devices' loads is at most the largest: look for good weights."""
    if np.isinf(times_ms).all(axis=1).any():
        return inf
    count, rows = len(launch_ms), np.arange(len(times_ms))
    weights, best_ms = np.full(count, 1 / count), float(launch_ms.max())
    for step in range(_WEIGHT_ROUNDS if count > 1 else 1):
        choice = (times_ms * weights).argmin(axis=1)
        loads_ms = np.bincount(choice, times_ms[rows, choice], count) + launch_ms
        best_ms = max(best_ms, float(weights @ loads_ms))
        weights = weights * np.exp(1.5 * 0.87**step * loads_ms / (loads_ms.max() or 1.0))
        weights /= weights.sum()
    return best_ms


def _active_mj(problem: Problem) -> float:
    index = index_of(problem)
    watts = np.array([terms.active_w for terms in problem.terms])
    able = np.isfinite(index.fused_ms)
    energy_mj = np.where(able, np.where(able, index.fused_ms, 0.0) * watts, inf)
    return float(energy_mj.min(axis=1).sum() + (watts * index.launch_ms).min())
