"""The loop that times a peer."""

import time
from collections.abc import Callable

FEWEST_RUNS = 5


def samples(
    run: Callable[[], object], seconds: float, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """The seconds that each run took, of those that fit in `seconds`."""
    taken: list[float] = []
    end = clock() + seconds
    while len(taken) < FEWEST_RUNS or clock() < end:
        start = clock()
        run()
        taken.append(clock() - start)
    return taken
