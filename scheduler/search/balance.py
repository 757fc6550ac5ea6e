"""The search for throughput, energy, and latency on a serial executor: annealing on a Ledger."""

from collections.abc import Iterator
from math import inf
from random import Random

from devices.problem import Problem
from scheduler.evaluate import score
from scheduler.index import index_of
from scheduler.plan import Schedule
from scheduler.room import colocated_groups
from scheduler.search.ledger import Change, Ledger
from scheduler.segments import make_segments

_ROUND_STEPS, _ROUND_STEPS_PER_OP = 50_000, 200
_COOLING = 0.06
_REACH = 12
_LONGEST_RUN = 24
_SMALL = 50


def balance(
    problem: Problem, start: Schedule, objective: str, steps: float, random: Random
) -> Iterator[Schedule]:
    """The plan of each round, until the steps are spent. Each starts from the best so far.

    A large graph whose start stands up to the first two rounds is left at that.
    """
    best, least, size = start, score(problem, start, objective), len(problem.ops)
    rounds = max(1, round(steps / max(_ROUND_STEPS, _ROUND_STEPS_PER_OP * size)))
    for number in range(rounds):
        if number == 2 and best is start and size > _SMALL:
            return
        annealer = _Annealer(problem, Ledger(problem, best, objective), random)
        heat = least / size * random.uniform(0.1, 0.4) * (1 if size > _SMALL else 3)
        found = make_segments(problem, *annealer.run(heat, steps / rounds), objective)
        if (cost := score(problem, found, objective)) < least * (1 - 1e-9):
            best, least = found, cost
        yield found


class _Annealer:
    def __init__(self, problem: Problem, ledger: Ledger, random: Random) -> None:
        self._index, self._groups = index_of(problem), colocated_groups(problem)
        self._ledger, self._random = ledger, random

    def run(self, first_heat: float, steps: float) -> tuple[list[int], list[int]]:
        """The best order and placement seen."""
        ledger, random = self._ledger, self._random
        sharpness = random.choice((4, 8, 16))
        least, level = ledger.costs(sharpness)
        best = ledger.order[:], ledger.placement[:]
        while ledger.work < steps:
            ledger.work += 6
            change = self._draw()
            if not change.moves and not change.window:
                continue
            ledger.apply(change)
            cost, new_level = ledger.costs(sharpness)
            heat = first_heat * _COOLING ** (ledger.work / steps)
            if new_level > level + heat * random.expovariate(1.0):
                ledger.undo()
                continue
            level = new_level
            if cost < least:
                least, best = cost, (ledger.order[:], ledger.placement[:])
                ledger.work += len(ledger.order) // 100
        return best

    def _draw(self) -> Change:
        """Move an op in the order, trade devices between two runs, or give a run another device."""
        order, placement, random = self._ledger.order, self._ledger.placement, self._random.random
        at, other, draw = int(random() * len(order)), int(random() * len(order)), random()
        if draw < 0.25:
            return self._shift(at)
        trades, here = draw < 0.5, placement[order[at]]
        there = placement[order[other]] if trades else int(random() * self._index.host)
        if here == there:
            return Change({})
        return Change(self._run(at, there) | (self._run(other, here) if trades else {}))

    def _run(self, at: int, device: int) -> dict[int, int]:
        """Neighbours in the order that share a device: mostly one, sometimes many."""
        order, placement, times = self._ledger.order, self._ledger.placement, self._index.times
        length = int(_LONGEST_RUN ** max(0.0, self._random.uniform(-1, 1)))
        home, step = placement[order[at]], 1 if self._random.random() < 0.5 else -1
        moves: dict[int, int] = {}
        while 0 <= at < len(order) and placement[order[at]] == home and len(moves) < length:
            group = self._groups.get(order[at]) or (order[at],)
            if inf in [times[op][device] for op in group]:
                break
            moves.update(dict.fromkeys(group, device))
            at += step
        return moves

    def _shift(self, at: int) -> Change:
        """An op passes its neighbours, and moves to the device of the last."""
        order, random = self._ledger.order, self._random
        op, to, step = order[at], at, 1 if random.random() < 0.5 else -1
        blockers = (self._index.after if step > 0 else self._index.before)[op]
        for _ in range(random.randint(1, _REACH)):
            if 0 <= to + step < len(order) and order[to + step] not in blockers:
                to += step
        if to == at:
            return Change({})
        device = self._ledger.placement[order[to]]
        may_move = op not in self._groups and self._index.times[op][device] < inf
        window = (*order[at + 1 : to + 1], op) if step > 0 else (op, *order[to:at])
        return Change({op: device} if may_move else {}, min(at, to), window)
