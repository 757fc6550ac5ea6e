"""Devices that a plan cannot tell apart."""

import numpy as np

from devices.problem import Problem


def device_kinds(problem: Problem) -> list[list[int]]:
    """The devices, grouped where they have the same terms and the same time for every op."""
    kinds: list[list[int]] = []
    for device, terms in enumerate(problem.terms):
        for kind in kinds:
            times_ms = problem.times_ms[:, kind[0]], problem.times_ms[:, device]
            if terms == problem.terms[kind[0]] and np.array_equal(*times_ms):
                kind.append(device)
                break
        else:
            kinds.append([device])
    return kinds
