"""Kubernetes' quantities, such as `250m` and `1.5Gi`: exact, compared by value, printed as it prints them."""

import re
from functools import lru_cache, total_ordering
from typing import Literal

Family = Literal["DecimalSI", "BinarySI", "DecimalExponent"]

NANOS_PER_UNIT = 10**9
# Far above real use. Whatever passes all three limits prints as text that passes them too.
MAX_TEXT_LENGTH = 128
MAX_EXPONENT = 999
MAX_WHOLE_DIGITS = 64

_MAX_BINARY_NANOS = (2**63 - 1) * NANOS_PER_UNIT
_DECIMAL_SUFFIXES = ("n", "u", "m", "", "k", "M", "G", "T", "P", "E")
_BINARY_SUFFIXES = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_SYNTAX = r"([+-]?)([0-9]*)(?:\.([0-9]*))?(?:([KMGTPE]i)|[eE]([+-]?[0-9]+)|([numkMGTPE]?))"


@total_ordering
class Quantity:
    """A whole number of billionths. `family` decides only how it is printed."""

    __slots__ = ("_family", "_nanos", "_text")

    def __init__(self, nanos: int = 0, family: Family = "DecimalSI") -> None:
        self._nanos = nanos
        self._family = family
        self._text = ""

    @property
    def nanos(self) -> int:
        return self._nanos

    @property
    def family(self) -> Family:
        return self._family

    @staticmethod
    def parse(text: str) -> "Quantity":
        """Raises ValueError for text that Kubernetes refuses, or that is past our limits."""
        if len(text) > MAX_TEXT_LENGTH:
            raise ValueError(f"a quantity has at most {MAX_TEXT_LENGTH} characters, not {len(text)}")
        return _parse(text)

    @staticmethod
    def from_json(value: object) -> "Quantity":
        """Also takes what JSON may hold in a quantity's place: a number, padded text, or null for zero."""
        if isinstance(value, str):
            return Quantity.parse(value.strip())
        if value is None:
            return Quantity()
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise ValueError(f"expected a quantity such as 250m or 1.5Gi, got a {type(value).__name__}")
        if abs(value) >= 10**MAX_WHOLE_DIGITS:
            raise ValueError(f"a quantity must be below 1e{MAX_WHOLE_DIGITS}")
        # A float's repr is the shortest decimal that means it, so 0.1 stays one tenth.
        return Quantity.parse(repr(value))

    def __str__(self) -> str:
        if not self._text:
            self._text = _canonical_text(self._nanos, self._family)
        return self._text

    def __repr__(self) -> str:
        return f"Quantity.parse({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return self._nanos == other._nanos if isinstance(other, Quantity) else NotImplemented

    def __lt__(self, other: "Quantity") -> bool:
        return self._nanos < other._nanos if isinstance(other, Quantity) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._nanos)

    def __add__(self, other: "Quantity") -> "Quantity":
        return self._plus(other._nanos, other._family) if isinstance(other, Quantity) else NotImplemented

    def __sub__(self, other: "Quantity") -> "Quantity":
        return self._plus(-other._nanos, other._family) if isinstance(other, Quantity) else NotImplemented

    def _plus(self, nanos: int, family: Family) -> "Quantity":
        # Zero takes on the other's family, so that a sum of memory sizes is still printed in Gi.
        return Quantity(self._nanos + nanos, self._family if self._nanos else family)


@lru_cache(maxsize=4096)
def _parse(text: str) -> Quantity:
    match = re.fullmatch(_SYNTAX, text)
    if not text or match is None:
        raise ValueError(
            f"{text!r} is not a quantity: write a number and at most one suffix, as in 250m, 1.5Gi or 2e3 "
            "(the suffixes are n u m k M G T P E and Ki Mi Gi Ti Pi Ei)"
        )
    sign, whole, fraction, binary_suffix, exponent, decimal_suffix = match.groups("")
    digits = (whole.lstrip("0") or "0") + fraction
    family: Family
    if binary_suffix:
        steps = _BINARY_SUFFIXES.index(binary_suffix)
        nanos = min(_nanos_rounded_up(int(digits) * 1024**steps, -len(fraction)), _MAX_BINARY_NANOS)
        family = "DecimalSI" if 0 < nanos < NANOS_PER_UNIT else "BinarySI"
        is_echoed = not fraction and len(digits) + 3 * steps <= 14 and int(digits) % 8 != 0
    else:
        power = int(exponent) if exponent else 3 * _DECIMAL_SUFFIXES.index(decimal_suffix) - 9
        if abs(power) > MAX_EXPONENT:
            raise ValueError(f"the exponent of quantity {text!r} is beyond ±{MAX_EXPONENT}")
        scale = power - len(fraction)
        nanos = _nanos_rounded_up(int(digits), scale)
        family = "DecimalExponent" if exponent else "DecimalSI"
        is_echoed = _looks_canonical(digits, scale)
    if nanos >= 10**MAX_WHOLE_DIGITS * NANOS_PER_UNIT:
        raise ValueError(f"quantity {text!r} is too large: it must be below 1e{MAX_WHOLE_DIGITS}")

    quantity = Quantity(-nanos if sign == "-" else nanos, family)
    # Kubernetes prints the input again when a quick test takes it for canonical, as it wrongly does `2.500`.
    # Such text ends up in checkpoints, whose checksums cover it.
    if is_echoed:
        quantity._text = text
    return quantity


def _looks_canonical(digits: str, scale: int) -> bool:
    if len(digits) > 18 or digits.startswith("0") or digits.endswith("000"):
        return False
    return scale >= -9 and scale % 3 == 0


def _nanos_rounded_up(mantissa: int, scale: int) -> int:
    factor: int = 10 ** abs(scale + 9)
    return mantissa * factor if scale >= -9 else -(-mantissa // factor)


def _canonical_text(nanos: int, family: Family) -> str:
    if nanos == 0:
        return "0"
    units, remainder = divmod(nanos, NANOS_PER_UNIT)
    if family == "BinarySI" and remainder == 0 and abs(units) >= 1024:
        mantissa, steps = _factor_out(units, 1024, len(_BINARY_SUFFIXES) - 1)
        return f"{mantissa}{_BINARY_SUFFIXES[steps]}"
    if family == "DecimalExponent":
        mantissa, steps = _factor_out(nanos, 1000, MAX_EXPONENT // 3)
        exponent = 3 * steps - 9
        return f"{mantissa}e{exponent}" if exponent else str(mantissa)
    # Kubernetes prints 2000E as `2`, for want of a larger suffix. We keep the value.
    mantissa, steps = _factor_out(nanos, 1000, len(_DECIMAL_SUFFIXES) - 1)
    return f"{mantissa}{_DECIMAL_SUFFIXES[steps]}"


def _factor_out(number: int, base: int, max_steps: int) -> tuple[int, int]:
    steps = 0
    while steps < max_steps and number % base == 0:
        number //= base
        steps += 1
    return number, steps
