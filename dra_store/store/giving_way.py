"""Python runs one thread at a time, and a write changes threads a dozen times. Long reads therefore step aside."""

import time
from collections.abc import Callable

# While writes keep coming, a read works this long and then rests twice as long.
_BURST_S = 0.0003
_REST_S = 2 * _BURST_S
_WRITES_KEEP_COMING_S = 0.02


def giving_way(last_write_s: Callable[[], float]) -> Callable[[], None]:
    """What one read calls between records. `last_write_s` is on the monotonic clock."""
    rested_s = time.monotonic()

    def pause() -> None:
        nonlocal rested_s
        now_s = time.monotonic()
        if now_s - rested_s > _BURST_S and now_s - last_write_s() < _WRITES_KEEP_COMING_S:
            time.sleep(_REST_S)
            rested_s = time.monotonic()

    return pause
