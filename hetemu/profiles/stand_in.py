"""A Problem in which a profile's times take the place of the cost model's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from devices.problem import Kernel, KernelCost, Problem
from hetemu.profiles.measurement import Measurement
from opgraph.errors import InputError


def shown_to_run(
    measurements: Sequence[Measurement], assumed: Mapping[str, frozenset[str]] | None
) -> dict[str, frozenset[str]]:
    """An op that a device timed is one that it supports, whatever its backend's list says."""
    names = dict(assumed or {})
    for each in measurements:
        timed = frozenset(each.graph.ops[op].name for op in each.ops)
        names[each.device] = timed | names.get(each.device, frozenset())
    return names


def with_times(problem: Problem, measurement: Measurement) -> Problem:
    """The ops of each kernel keep their proportions, so a plan may still split them."""
    if measurement.device not in problem.devices:
        raise InputError(
            f"There is a profile for {measurement.device}, which --devices leaves out."
        )
    device = problem.devices.index(measurement.device)
    costs = dict(problem.op_costs[device])
    groups = [k for k in problem.fusions[device] if measurement.ops.isdisjoint(k.ops)]
    for timed in measurement.kernels:
        kernels, time_ms = problem.kernels(timed.ops, device), measurement.time_ms(timed)
        modelled_ms = sum(kernel.cost.time_ms for kernel in kernels)
        if not modelled_ms:
            costs[timed.ops[0]] = KernelCost(time_ms, dispatch_ms=time_ms)
            continue
        factor = time_ms / modelled_ms
        costs.update({op: _scaled(costs[op], factor) for op in timed.ops})
        groups += [Kernel(k.ops, _scaled(k.cost, factor)) for k in kernels if len(k.ops) > 1]
    times_ms = problem.times_ms.copy()
    for op in measurement.ops:
        times_ms[op, device] = costs[op].time_ms
    terms = list(problem.terms)
    # The measured times hold whatever weights had to stream in.
    terms[device] = replace(terms[device], weight_cache_bytes=math.inf, stream_ms_per_byte=0.0)
    return replace(
        problem,
        times_ms=times_ms,
        terms=tuple(terms),
        op_costs={**problem.op_costs, device: costs},
        fusions={**problem.fusions, device: tuple(sorted(groups))},
        warnings=(*measurement.warnings(), *problem.warnings),
    )


def _scaled(cost: KernelCost, factor: float) -> KernelCost:
    """A kernel that is faster than modelled cannot have moved all the bytes in that time."""
    times_ms = {key: v * factor for key, v in cost._asdict().items() if key.endswith("_ms")}
    return cost._replace(**times_ms, bus_bytes=cost.bus_bytes * min(factor, 1.0))
