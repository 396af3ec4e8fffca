"""A row of the benchmark: our figure and a peer's from each round, and the target for their ratio."""

from statistics import median
from typing import NamedTuple

HEADING = (
    "| Work | Ours | Compared with | Ratio (range) | Must | Aim | Verdict |",
    "|---|---|---|---|---|---|---|",
)


def figure(value, unit):
    if unit == "s":
        value, unit = next(
            (value / size, name) for size, name in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")) if value >= size
        )
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def _ratio(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.2f}"


class Row(NamedTuple):
    work: str
    peer: str
    unit: str
    # Ours and the peer's, measured one after the other.
    pairs: list
    must: float | None = None
    aim: float | None = None
    # For a time, the ratio is then the peer's over ours.
    as_speed: bool = False

    def __str__(self):
        ratios = [peer / ours if self.as_speed else ours / peer for ours, peer in self.pairs]
        ratio, more_is_better = median(ratios), self.as_speed or self.unit == "/s"
        reaches = [
            target is not None and (ratio >= target if more_is_better else ratio <= target)
            for target in (self.must, self.aim)
        ]
        verdict = "" if self.must is None else "aim met" if reaches[1] else "met" if reaches[0] else "**missed**"
        ours, peer = (figure(median(each), self.unit) for each in zip(*self.pairs, strict=True))
        targets = [
            "" if each is None else f"{'≥' if more_is_better else '≤'} {each:g}" for each in (self.must, self.aim)
        ]
        spread = f" ({_ratio(min(ratios))} to {_ratio(max(ratios))})" if len(ratios) > 1 else ""
        return (
            "| "
            + " | ".join([self.work, ours, f"{self.peer}: {peer}", _ratio(ratio) + spread, *targets, verdict])
            + " |"
        )


class Scale(NamedTuple):
    rounds: int
    seconds: float
    # The share of the stated number of events, claims and pods.
    share: float

    def of(self, count):
        return max(8, int(count * self.share))


FULL, TINY = Scale(5, 2, 1), Scale(1, 0.1, 0.001)
