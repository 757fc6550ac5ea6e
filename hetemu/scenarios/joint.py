"""Placing streams together, by playing a short stretch of the scenario under each choice.

A trial has every stream running at once on a cool chip: the worst overlap, before any throttling.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import product

import numpy as np

from emulator.streams.demand import Demand
from emulator.streams.player import Player, Script
from opgraph.errors import DeviceError

TRIAL_REQUESTS = 120
MAX_TRIAL_REQUESTS = 2000
MAX_COMBINATIONS = 100

Score = tuple[float, float]


def place_jointly(
    script: Script, choices: Sequence[Sequence[Demand]], requests: Mapping[str, float]
) -> Script:
    """Fewest requests late or refused first, then the lowest mean slowdown.

    One stream moves at a time while that helps. If requests are still late, and there are few
    enough combinations, all are tried, since two streams may have to swap.
    """
    if all(len(options) == 1 for options in choices):
        return script
    length_ms = _trial_length_ms(script, requests)

    def chosen(picks: Sequence[int]) -> list[Demand]:
        return [options[pick] for options, pick in zip(choices, picks, strict=True)]

    @cache
    def score(picks: tuple[int, ...]) -> Score:
        return _score(script, chosen(picks), length_ms)

    best, before = (0,) * len(choices), None
    while best != before:
        before = best
        for index, options in enumerate(choices):
            moves = ((*best[:index], pick, *best[index + 1 :]) for pick in range(len(options)))
            best = min((best, *moves), key=score)
    if score(best)[0] > 0 and math.prod(map(len, choices)) <= MAX_COMBINATIONS:
        best = min((best, *product(*(range(len(options)) for options in choices))), key=score)
    return replace(script, demands=chosen(best))


def _trial_length_ms(script: Script, requests: Mapping[str, float]) -> float:
    """Long enough for a few requests of the slowest stream, if that is affordable."""
    rates_per_ms = [
        requests[demand.name] / (min(demand.stop_ms, script.duration_ms) - demand.start_ms)
        for demand in script.demands
        if requests[demand.name] and demand.start_ms < script.duration_ms
    ]
    if not rates_per_ms:
        return script.duration_ms
    wanted_ms = max(TRIAL_REQUESTS / sum(rates_per_ms), 3 / min(rates_per_ms))
    return min(wanted_ms, MAX_TRIAL_REQUESTS / sum(rates_per_ms), script.duration_ms)


def _score(script: Script, demands: Sequence[Demand], length_ms: float) -> Score:
    shifted = [_from_the_start(demand, length_ms) for demand in demands]
    try:
        player = Player(replace(script, demands=shifted, duration_ms=length_ms, cold_start=False))
        player.play()
    except DeviceError:
        return math.inf, math.inf
    failed = slowdown = 0.0
    for source in player.sources.values():
        latencies_ms = np.subtract(source.log.end_ms, source.log.arrival_ms)
        # The first request pays for cold caches wherever it runs, and would swamp a short trial.
        latencies_ms = latencies_ms[1:] if len(latencies_ms) > 1 else latencies_ms
        served_ms = latencies_ms[~np.isnan(latencies_ms)]
        if len(served_ms):
            slowdown += served_ms.mean() / max(source.demand.service_ms, 1e-9)
        if len(latencies_ms):
            failed += 1 - np.count_nonzero(served_ms <= source.demand.deadline_ms) / len(
                latencies_ms
            )
    return failed, slowdown


def _from_the_start(demand: Demand, length_ms: float) -> Demand:
    """The stream as if it began at once, keeping its phase within its period."""
    phase_ms = demand.start_ms % (1000 / demand.rate_hz) if demand.rate_hz else 0.0
    times_ms = demand.times_ms
    if times_ms is not None:
        inside_ms = [at_ms for at_ms in times_ms if demand.start_ms <= at_ms < demand.stop_ms]
        times_ms = [at_ms - inside_ms[0] for at_ms in inside_ms]
    stop_ms = math.inf if demand.after else length_ms if demand.start_ms < demand.stop_ms else 0.0
    return replace(demand, start_ms=phase_ms, stop_ms=stop_ms, times_ms=times_ms)
