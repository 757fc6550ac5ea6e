"""Topological orders."""

from collections.abc import Sequence
from heapq import heapify, heappop, heappush

from scheduler.index import Neighbours


def invert(before: Neighbours) -> Neighbours:
    after: Neighbours = [[] for _ in before]
    for node, others in enumerate(before):
        for other in others:
            after[other].append(node)
    return after


def topological(before: Neighbours, keys: Sequence[float] | None = None) -> list[int]:
    """Of the nodes that are ready, always the one with the least key, and then the least number.

    Nodes on a cycle, and those behind one, are left out.
    """
    after = invert(before)
    key = range(len(before)) if keys is None else keys
    waiting = [len(others) for others in before]
    ready = [(key[node], node) for node, count in enumerate(waiting) if not count]
    heapify(ready)
    order = []
    while ready:
        node = heappop(ready)[1]
        order.append(node)
        for later in after[node]:
            waiting[later] -= 1
            if not waiting[later]:
                heappush(ready, (key[later], later))
    return order


def contract(before: Neighbours, groups: Sequence[Sequence[int]]) -> Neighbours:
    """The graph that has one node for each group."""
    group_of = [0] * len(before)
    for number, group in enumerate(groups):
        for node in group:
            group_of[node] = number
    return [
        list({group_of[o]: None for node in group for o in before[node] if group_of[o] != number})
        for number, group in enumerate(groups)
    ]
