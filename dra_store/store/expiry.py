"""Which records are old enough to go.

Age is counted in uptime, boot by boot, so a wall clock that is years ahead expires nothing. The price is that
the time for which the machine was off does not count.
"""

from bisect import bisect_left
from datetime import timedelta

from dra_store.log.chain import Chain
from dra_store.store.clock import Instant, stamp_of, surely_elapsed


def last_expired(chain: Chain, now: Instant, max_age: timedelta) -> int:
    """The newest record that is surely that old, or zero."""
    later, last = now, chain.extent.head
    while last >= chain.extent.horizon:
        newest = stamp_of(chain.record(last))
        max_age -= surely_elapsed(newest, later, now.time)
        boot = _same_boot(chain, last)
        if expired := _last_older_than(chain, boot, now, max_age):
            return expired
        later, last = stamp_of(chain.record(boot.start)), boot.start - 1
        max_age -= surely_elapsed(later, newest, now.time)
    return 0


def _same_boot(chain: Chain, last: int) -> range:
    """The records up to that one that share its boot. Imports, which have none, end at a step of the clock."""
    newest = chain.record(last)
    sequences = range(max(chain.extent.horizon, 1 if newest.boot_id else newest.clock_since), last + 1)
    return sequences[bisect_left(sequences, True, key=lambda each: chain.record(each).boot_id == newest.boot_id) :]


def _last_older_than(chain: Chain, boot: range, now: Instant, age: timedelta) -> int:
    newest = stamp_of(chain.record(boot[-1]))
    count = bisect_left(
        boot, True, key=lambda each: surely_elapsed(stamp_of(chain.record(each)), newest, now.time) < age
    )
    return boot[count - 1] if count else 0
