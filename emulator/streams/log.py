"""Every request of one stream, in a few bytes each."""

import math
from array import array


class RequestLog:
    """A refused request has no start and no end.

    `sizes` and `first_token_ms` are filled only by the streams that have them.
    """

    def __init__(self) -> None:
        self.arrival_ms = array("d")
        self.start_ms = array("d")
        self.end_ms = array("d")
        self.sizes: dict[int, int] = {}
        self.first_token_ms: dict[int, float] = {}

    def add(self, arrival_ms: float) -> int:
        self.arrival_ms.append(arrival_ms)
        self.start_ms.append(math.nan)
        self.end_ms.append(math.nan)
        return len(self.arrival_ms) - 1
