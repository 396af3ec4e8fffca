"""Deadlines that are almost never reached. A timer set and cancelled for each would slow every write."""

import asyncio
import math
import time


class Alarm:
    """One timer for them all, set for the earliest deadline that was known when it last rang."""

    def __init__(self) -> None:
        self._deadlines_s: dict[asyncio.Timeout, float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._rings_s = math.inf

    def watch(self, timeout: asyncio.Timeout, deadline_s: float) -> None:
        """Makes that block time out then, on the monotonic clock, unless it is released first."""
        self._deadlines_s[timeout] = deadline_s
        if deadline_s < self._rings_s:
            self.stop()
            self._timer = asyncio.get_running_loop().call_later(deadline_s - time.monotonic(), self._ring)
            self._rings_s = deadline_s

    def release(self, timeout: asyncio.Timeout) -> None:
        self._deadlines_s.pop(timeout, None)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._rings_s = None, math.inf

    def _ring(self) -> None:
        self.stop()
        deadlines_s, self._deadlines_s = self._deadlines_s, {}
        for timeout, deadline_s in deadlines_s.items():
            if deadline_s <= time.monotonic():
                timeout.reschedule(0)
            else:
                self.watch(timeout, deadline_s)
