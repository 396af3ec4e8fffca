"""Semantic versions, 2.0.0."""

import re
from typing import NamedTuple

_NUMBER = r"0|[1-9][0-9]*"
_PRERELEASE_PART = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SYNTAX = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})"
    rf"(?:-({_PRERELEASE_PART}(?:\.{_PRERELEASE_PART})*))?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)


class Version(NamedTuple):
    """The fields are laid out so that tuples compare by the specification's precedence."""

    major: int
    minor: int
    patch: int
    is_release: bool
    # A number sorts before any text.
    prerelease: tuple[tuple[bool, int, str], ...]


def parse_version(text: str) -> Version:
    """Build metadata is dropped, since it has no part in comparing."""
    match = _SYNTAX.fullmatch(text)
    if match is None:
        raise ValueError(f"{text!r:.80} is not a semantic version such as 1.2.3 or 1.2.3-rc.1")
    major, minor, patch, prerelease = match.groups()
    parts = prerelease.split(".") if prerelease else []
    order = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in parts)
    return Version(int(major), int(minor), int(patch), not parts, order)


def normalized(text: str) -> str:
    """What Kubernetes makes of `v1.02`: 1.2.0."""
    numbers, suffix = re.findall(r"(?s)\Av?([^+-]*)(.*)", text)[0]
    parts = [re.sub(r"\A0+(?=[0-9])", "", part) for part in numbers.split(".")]
    return ".".join(parts if suffix else parts + ["0"] * (3 - len(parts))) + str(suffix)
