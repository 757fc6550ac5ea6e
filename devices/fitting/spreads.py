"""The range of a prediction, from the errors on what the fit did not see."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from devices.fitting.sample import Lane, Sample
from devices.problem import Floats

COVERAGE = 0.8
PRIOR_ROWS = 10
"""A lane's own errors count as much as those of its whole design once it has this many rows."""
LEAST_WIDTH = 0.03


def spreads_of(samples: Sequence[Sample], held_out_ms: Sequence[Floats]) -> dict[Lane, Any]:
    """Each lane's Spread, as a table, from one or more cross-validations of all the samples."""
    errors = np.abs(np.log(np.array(held_out_ms) / [sample.time_ms for sample in samples]))
    pooled = np.quantile(errors, COVERAGE)
    op_types = sorted(frozenset().union(*(sample.op_types for sample in samples)))
    spreads = {}
    for lane in dict.fromkeys(sample.lane for sample in samples):
        own = errors[:, [sample.lane == lane for sample in samples]]
        trust = own.shape[1] / (own.shape[1] + PRIOR_ROWS)
        width = max(LEAST_WIDTH, trust * np.quantile(own, COVERAGE) + (1 - trust) * pooled)
        spreads[lane] = {
            "low": float(f"{np.exp(-width):.3g}"),
            "high": float(f"{np.exp(width):.3g}"),
            "op_types": " ".join(op_types),
        }
    return spreads
