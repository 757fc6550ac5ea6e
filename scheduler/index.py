"""A Problem laid out for tight loops, built once and shared by every strategy."""

from collections.abc import Sequence
from copy import copy
from functools import cached_property
from math import inf
from typing import TypeAlias, cast
from weakref import WeakKeyDictionary

import numpy as np

from devices.problem import HOST, Floats, Problem

Edges: TypeAlias = list[list[tuple[int, int]]]
Neighbours: TypeAlias = list[list[int]]

_LARGEST_LIST = 200_000


class Index:
    """Each op's edges as (other op, base), with the host as one more op at position `HOST`.

    An edge's tensor crosses in `crossing[base + source * places + destination]` milliseconds.
    """

    def __init__(self, problem: Problem) -> None:
        self.size = len(problem.ops)
        self.devices = range(len(problem.devices))
        self.host = len(problem.devices)
        self.places = self.host + 1
        self.times = problem.times
        self.launch_ms = [terms.launch_ms for terms in problem.terms]
        self._times_ms, self._fusions = problem.times_ms, problem.fusions
        self._weights, self._terms = problem.weights, problem.terms
        self.crossing_ms: Floats = problem.crossing_ms * (1 - np.eye(self.places))
        flat = self.crossing_ms.reshape(-1)
        # A list is read twice as fast as a buffer, but takes four times the memory.
        small = flat.size <= _LARGEST_LIST
        self.crossing = cast(Sequence[float], flat.tolist() if small else flat.data)
        self.inputs: Edges = [[] for _ in range(self.size + 1)]
        inputs, stride, base = self.inputs, self.places**2, 0
        for _, producer, consumers, _, is_output in problem.tensors:
            edge = producer, base
            for consumer in consumers:
                inputs[consumer].append(edge)
            if is_output and producer != HOST:
                inputs[HOST].append(edge)
            base += stride

    @cached_property
    def outputs(self) -> Edges:
        outputs: Edges = [[] for _ in self.inputs]
        for consumer, edges in enumerate(self.inputs):
            for producer, base in edges:
                outputs[producer].append((consumer if consumer < self.size else HOST, base))
        return outputs

    @cached_property
    def before(self) -> Neighbours:
        """The distinct ops that each op reads from."""
        return _distinct(self.inputs)

    @cached_property
    def after(self) -> Neighbours:
        """The distinct ops that read from each op."""
        return _distinct(self.outputs)

    @cached_property
    def supported(self) -> Neighbours:
        """The devices that can run each op. The lists are shared: do not change them."""
        every = list(self.devices)
        return [[d for d in every if row[d] < inf] if inf in row else every for row in self.times]

    @cached_property
    def alone_ms(self) -> list[list[float]]:
        """The time of each op on each device as a segment of its own."""
        rows: list[list[float]] = (self._times_ms + self.launch_ms).tolist()
        return rows

    @cached_property
    def savings(self) -> list[dict[int, tuple[tuple[int, ...], float]]]:
        """For each device and each op in a fusion group: the group, and the time that it saves."""
        savings: list[dict[int, tuple[tuple[int, ...], float]]] = [{} for _ in self.devices]
        for device, groups in self._fusions.items():
            for ops, cost in groups:
                apart_ms = sum([self.times[op][device] for op in ops])
                if apart_ms < inf:
                    savings[device].update(dict.fromkeys(ops, (ops, apart_ms - cost.time_ms)))
        return savings

    @cached_property
    def fused_ms(self) -> Floats:
        """The least that each op can add to a segment: its share of its fusion group."""
        rows = [list(row) for row in self.times]
        for device, groups in enumerate(self.savings):
            for op, (ops, saved_ms) in groups.items():
                if saved_ms > 0:
                    rows[op][device] *= 1 - saved_ms / sum([self.times[o][device] for o in ops])
        return np.array(rows, dtype=np.float64).reshape(self._times_ms.shape)

    @cached_property
    def weight_bytes(self) -> list[int]:
        """What each device would hold if it ran the whole model."""
        return [sum([weight.size_bytes[d] for weight in self._weights]) for d in self.devices]

    @cached_property
    def tight(self) -> list[int]:
        """The devices that cannot hold the whole model."""
        return [d for d in self.devices if self.weight_bytes[d] > self._terms[d].capacity_bytes]

    @cached_property
    def streaming(self) -> list[int]:
        """The devices whose weight cache cannot hold the whole model."""
        return [d for d in self.devices if self.weight_bytes[d] > self._terms[d].weight_cache_bytes]

    def with_times(self, times_ms: Floats) -> "Index":
        """The same graph with other op times. Fusion saves what it did."""
        other = copy(self)
        other.savings, other.times, other._times_ms = self.savings, times_ms.tolist(), times_ms
        for derived in "supported", "alone_ms", "fused_ms":
            vars(other).pop(derived, None)
        return other

    def segment_ms(self, ops: Sequence[int], device: int) -> float:
        """`Problem.segment_cost`, without building the kernels."""
        times, savings = self.times, self.savings[device]
        total_ms = self.launch_ms[device]
        for op in ops:
            total_ms += times[op][device]
        if savings and len(ops) > 1:
            inside = set(ops)
            for op in ops:
                fusion = savings.get(op)
                if fusion and fusion[0][0] == op and inside.issuperset(fusion[0]):
                    total_ms -= fusion[1]
        return total_ms


_indexes: WeakKeyDictionary[Problem, Index] = WeakKeyDictionary()


def index_of(problem: Problem) -> Index:
    """The Index of a Problem. It lives as long as the Problem does."""
    index = _indexes.get(problem)
    if index is None:
        index = _indexes[problem] = Index(problem)
    return index


def _distinct(edges: Edges) -> Neighbours:
    return [list({op: None for op, _ in row if op != HOST}) for row in edges[:-1]]
