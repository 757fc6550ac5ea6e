"""What the benchmarks share: timing by CPU time, and a verdict for each target."""

import gc
import time
from collections.abc import Callable


def best_s(action: Callable[[], object], repeats: int = 5) -> float:
    """The least CPU time of several tries, which neighbours on the machine disturb least."""
    times_s = []
    for _ in range(repeats):
        gc.collect()
        before_s = time.process_time()
        action()
        times_s.append(time.process_time() - before_s)
    return min(times_s)


def verdict(what: str, value: float, *, least: float = 0, most: float = float("inf")) -> None:
    target = f"at least {least:g}" if least else f"at most {most:g}"
    print(f"{what}: {value:,.3g} ({target}: {'met' if least <= value <= most else 'MISSED'})")
