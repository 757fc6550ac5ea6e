"""How far to trust an answer: its range, and which of its figures are estimates."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from devices.overrides import source_of
from devices.problem import Problem
from devices.system import Spread, System
from opgraph.graph import Graph

UNMEASURED = Spread(low=0.55, high=1.8)


class LatencyRange(NamedTuple):
    """Expected to hold the real latency 8 times in 10."""

    low_ms: float
    high_ms: float
    validated: bool
    note: str


def latency_range(
    graph: Graph, system: System, problem: Problem, placement: Sequence[int], latency_ms: float
) -> LatencyRange:
    used = sorted(set(placement))
    spreads = [_spread(system, problem, device) for device in used]
    low = min((spread or UNMEASURED).low for spread in spreads) if used else 1.0
    high = max((spread or UNMEASURED).high for spread in spreads) if used else 1.0
    note = "from errors on networks left out of the fit"
    if len(used) > 1:
        note = "not validated: no measurement mixes devices"
    elif None in spreads:
        note = "not validated: the rates are estimates"
    return LatencyRange(latency_ms * low, latency_ms * high, not note.startswith("not"), note)


def estimates(system: System, problem: Problem, used_devices: Iterable[str | int]) -> list[str]:
    """`used_devices` are names, or indices into the Problem's devices."""
    names = [d if isinstance(d, str) else problem.devices[d] for d in used_devices]
    sentences = []
    for name in dict.fromkeys(names):
        precision = problem.terms[problem.devices.index(name)].precision
        provenance, source = source_of(system, f"{name}.rates.{precision}")
        if provenance == "estimate":
            sentences.append(f"The {precision} rates of {name} are estimates ({source}).")
    return [*sentences, "Start-up, power and heat are estimates."]


def _spread(system: System, problem: Problem, device: int) -> Spread | None:
    spreads = system.devices[problem.devices[device]].spread
    return next((s for key, s in spreads.items() if key == problem.terms[device].precision), None)
