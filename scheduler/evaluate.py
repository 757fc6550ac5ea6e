"""The fast evaluator: what one warm inference costs when nothing contends."""

from collections.abc import Iterator
from typing import Literal, TypeAlias, get_args

from devices.problem import HOST, Problem
from opgraph.errors import resolve_name
from scheduler.index import Index, index_of
from scheduler.plan import Plan, Schedule
from scheduler.validate import validate

Objective: TypeAlias = Literal["latency", "throughput", "energy"]
OBJECTIVES: tuple[str, ...] = get_args(Objective)


def evaluate(problem: Problem, plan: Plan, objective: str = "latency") -> float:
    """The cost of a valid Plan; lower is better.

    Latency is in milliseconds, throughput in milliseconds per inference of a full pipeline, and
    energy in millijoules.
    """
    objective = resolve_name(str(objective), OBJECTIVES, "objective")
    schedule = validate(problem, plan)
    return _cost(problem, schedule, segment_times_ms(problem, schedule), objective)


def score(problem: Problem, schedule: Schedule, objective: str = "latency") -> float:
    """`evaluate` for searches, whose schedules are valid by construction."""
    segment_ms = index_of(problem).segment_ms
    times_ms = [segment_ms(ops, device) for device, ops in schedule]
    return _cost(problem, schedule, _with_streaming(problem, schedule, times_ms), objective)


def segment_times_ms(problem: Problem, schedule: Schedule) -> list[float]:
    """How long each segment lasts: its launch, its kernels and the weights that it streams in."""
    times_ms = [problem.segment_cost(ops, device) for device, ops in schedule]
    return _with_streaming(problem, schedule, times_ms)


def streamed_bytes(problem: Problem, schedule: Schedule) -> list[float]:
    """Each segment's weights past its device's cache. A weight counts where it is first read."""
    streamed = [0.0] * len(schedule)
    for device in index_of(problem).streaming:
        seen: set[int] = set()
        free_bytes = problem.terms[device].weight_cache_bytes
        for number, (place, ops) in enumerate(schedule):
            if place == device:
                new = {weight for op in ops for weight in problem.op_weights[op]} - seen
                seen |= new
                size_bytes = sum([problem.weights[weight].size_bytes[device] for weight in new])
                streamed[number] = max(0.0, size_bytes - free_bytes)
                free_bytes = max(0.0, free_bytes - size_bytes)
    return streamed


def placement_of(index: Index, schedule: Schedule) -> list[int]:
    """The device of each op, and last the host's own place."""
    placement = [index.host] * (index.size + 1)
    for device, ops in schedule:
        for op in ops:
            placement[op] = device
    return placement


def _with_streaming(problem: Problem, schedule: Schedule, times_ms: list[float]) -> list[float]:
    if index_of(problem).streaming:
        for number, size_bytes in enumerate(streamed_bytes(problem, schedule)):
            times_ms[number] += size_bytes * problem.terms[schedule[number][0]].stream_ms_per_byte
    return times_ms


def _cost(problem: Problem, schedule: Schedule, times_ms: list[float], objective: str) -> float:
    if objective == "throughput":
        return max(_loads_ms(problem, schedule, times_ms))
    latency = _parallel_ms if problem.executor == "parallel" else _serial_ms
    latency_ms = latency(index_of(problem), schedule, times_ms)
    if objective == "latency":
        return latency_ms
    energy_mj = latency_ms * sum(terms.idle_w for terms in problem.terms)
    for (device, ops), time_ms in zip(schedule, times_ms, strict=True):
        energy_mj += time_ms * problem.terms[device].active_w
        if problem.energy_mj_per_byte:
            bus_bytes = sum([kernel.cost.bus_bytes for kernel in problem.kernels(ops, device)])
            energy_mj += bus_bytes * problem.energy_mj_per_byte
    return energy_mj


def _parallel_ms(index: Index, schedule: Schedule, times_ms: list[float]) -> float:
    inputs, crossing, places = index.inputs, index.crossing, index.places
    placement = placement_of(index, schedule)
    end_ms = [0.0] * (index.size + 1)
    free_ms = [0.0] * places
    # The host collects the outputs as if it ran one last, empty segment.
    for (device, ops), time_ms in zip(
        [*schedule, (index.host, [HOST])], [*times_ms, 0.0], strict=True
    ):
        clock_ms = free_ms[device]
        for op in ops:
            for producer, base in inputs[op]:
                source = placement[producer]
                if source != device:
                    arrival_ms = end_ms[producer] + crossing[base + source * places + device]
                    if arrival_ms > clock_ms:
                        clock_ms = arrival_ms
        free_ms[device] = clock_ms = clock_ms + time_ms
        for op in ops:
            end_ms[op] = clock_ms
    return max(free_ms)


def _crossings(index: Index, schedule: Schedule) -> Iterator[tuple[int, int, int]]:
    """The base, source and destination of each crossing: one for each tensor and destination."""
    placement = placement_of(index, schedule)
    return iter(
        {
            (base, placement[producer], place): None
            for edges, place in zip(index.inputs, placement, strict=True)
            for producer, base in edges
            if placement[producer] != place
        }
    )


def _serial_ms(index: Index, schedule: Schedule, times_ms: list[float]) -> float:
    crossing, places = index.crossing, index.places
    return sum(times_ms) + sum(
        crossing[base + source * places + to] for base, source, to in _crossings(index, schedule)
    )


def _loads_ms(problem: Problem, schedule: Schedule, times_ms: list[float]) -> list[float]:
    index = index_of(problem)
    loads_ms = [0.0] * index.places
    for (device, _), time_ms in zip(schedule, times_ms, strict=True):
        loads_ms[device] += time_ms
    occupied = [terms.transfers_occupy for terms in problem.terms] + [False]
    sent: set[int] = set()
    for base, source, destination in _crossings(index, schedule) if any(occupied) else ():
        if occupied[destination]:
            loads_ms[destination] += index.crossing[base + index.host * index.places + destination]
        if occupied[source] and base not in sent:
            sent.add(base)
            loads_ms[source] += index.crossing[base + source * index.places + index.host]
    return loads_ms
