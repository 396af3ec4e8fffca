"""Moments and ages as people read and type them."""

import re
from datetime import UTC, datetime, timedelta

_UNITS_S = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_AGE_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|[wdhms])"


def format_time(time: datetime) -> str:
    """RFC 3339 in UTC, exact, so that it can be given back to `--at`."""
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


def format_second(time: datetime) -> str:
    return format_time(time.replace(microsecond=0))


def format_age(age: timedelta) -> str:
    """The two largest units, as kubectl shows ages: 45s, 3m20s, 5h, 2d4h."""
    left_s = max(0, int(age.total_seconds()))
    for large, small in ("dh", "hm", "ms"):
        count, rest_s = divmod(left_s, int(_UNITS_S[large]))
        if count:
            rest = rest_s // int(_UNITS_S[small])
            return f"{count}{large}{rest}{small}" if rest else f"{count}{large}"
    return f"{left_s}s"


def parse_age(text: str) -> timedelta:
    if not re.fullmatch(f"(?:{_AGE_PART}){{1,6}}", text):
        raise ValueError(f"{text!r} is not an age such as 90s, 10m, 1h30m or 7d")
    age_s = sum(float(count) * _UNITS_S[unit] for count, unit in re.findall(_AGE_PART, text))
    if age_s > 100 * 365 * _UNITS_S["d"]:
        raise ValueError(f"{text!r} is more than a hundred years")
    return timedelta(seconds=age_s)


def parse_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.upper())
        if time.tzinfo:
            return time.astimezone(UTC)
    except (ValueError, OverflowError):
        raise ValueError(f"{text!r} is not an RFC 3339 time such as 2026-03-01T02:14:00Z") from None
    example = time.isoformat()
    raise ValueError(f"{text!r} has no time zone. Write {example}Z for UTC, or an offset such as {example}+02:00")
