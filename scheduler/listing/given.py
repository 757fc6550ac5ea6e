"""A Plan for ops whose devices are already chosen."""

from collections.abc import Sequence

from devices.problem import Problem
from scheduler.index import index_of
from scheduler.listing.board import list_schedule
from scheduler.listing.ranks import descending, upward_ranks
from scheduler.plan import Plan
from scheduler.room import Room
from scheduler.settings import Settings


def plan_placement(problem: Problem, placement: Sequence[int], settings: Settings) -> Plan:
    """Order the ops of a valid placement by their longest path to the end, and merge them."""
    index = index_of(problem)
    times_ms = [row[device] for row, device in zip(index.times, placement, strict=False)]
    crossings_ms = [
        max(
            [
                index.crossing[base + placement[producer] * index.places + placement[op]]
                for op in to
            ],
            default=0.0,
        )
        for base, (_, producer, to, _, _) in zip(
            range(0, len(index.crossing), index.places**2), problem.tensors, strict=True
        )
    ]
    ranks = upward_ranks(problem, times_ms, crossings_ms)
    room = Room(problem, home=placement)
    return list_schedule(problem, settings, descending(ranks), ranks, room=room)
