"""The range of a prediction, from the errors on what the fit did not see."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from devices.accuracy import UNMEASURED
from devices.fitting.sample import Lane, Sample
from devices.problem import Floats

COVERAGE = 0.81
"""A little over 8 in 10, since the cost model was designed with these same rows in view."""
PRIOR_ROWS = 10
"""A lane's own errors count as much as those of its whole design once it has this many rows."""


def spreads_of(samples: Sequence[Sample], held_out_ms: Sequence[Floats]) -> dict[Lane, Any]:
    """Each lane's Spread, as a table, from one or more cross-validations of all the samples."""
    errors = np.abs(np.log(np.array(held_out_ms) / [sample.time_ms for sample in samples]))
    pooled = np.quantile(errors, COVERAGE)
    # A few networks can agree with the model by luck.
    least = np.log(UNMEASURED.high) / np.sqrt(len({sample.label for sample in samples}))
    op_types = sorted(frozenset().union(*(sample.op_types for sample in samples)))
    spreads = {}
    for lane in dict.fromkeys(sample.lane for sample in samples):
        own = errors[:, [sample.lane == lane for sample in samples]]
        trust = own.shape[1] / (own.shape[1] + PRIOR_ROWS)
        width = max(least, trust * np.quantile(own, COVERAGE) + (1 - trust) * pooled)
        spreads[lane] = {
            "low": float(f"{np.exp(-width):.3g}"),
            "high": float(f"{np.exp(width):.3g}"),
            "op_types": " ".join(op_types),
        }
    return spreads
