"""Simulated time, in milliseconds."""

from collections.abc import Callable, Generator
from typing import Any, TypeAlias, TypeVar

import simpy

T = TypeVar("T")
Steps: TypeAlias = Generator[simpy.Event, Any, T]


class Clock(simpy.Environment):
    """A simpy environment whose `now` can start again from zero between phases.

    A latency measured from zero does not depend, even in its last bit, on how long start-up took.
    """

    def __init__(self) -> None:
        super().__init__()
        self.epoch_ms = 0.0

    @property
    def elapsed_ms(self) -> float:
        """Time since the simulation began, across phases."""
        return self.epoch_ms + self._now

    def rewind(self) -> None:
        """Let pending events play out, then begin a new phase."""
        self.run()
        self.epoch_ms += self._now
        self._now = 0.0

    def after(self, delay_ms: float, action: Callable[[Any], None], value: Any = None) -> object:
        """Call `action` with the timeout when it fires: far cheaper than a process."""
        timeout = simpy.Timeout(self, delay_ms, value)
        timeout.callbacks.append(action)
        return timeout

    def finish(self, steps: Steps[T]) -> T:
        """Run until these steps are done, and give their result or raise their error."""
        result: T = self.run(self.process(steps))  # type: ignore[assignment]
        return result
