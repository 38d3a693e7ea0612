"""Parsing JSON as providers write it."""

import json
from typing import Any, NoReturn

import msgspec

parse_strictly = msgspec.json.Decoder().decode
"""Four times as fast as `json.loads`. Raises `ValueError` or `RecursionError`."""


def parse(text: str) -> Any:
    try:
        return parse_strictly(text)
    except ValueError:
        # Half of an emoji, or a logprob of -Infinity.
        return json.loads(text)


def parse_arguments(text: str) -> Any:
    """Return a tool call's arguments, or None if they are not JSON."""
    try:
        return json.loads(text, parse_constant=_refuse) if text.strip() else {}
    except ValueError:
        return None


def is_json(text: str) -> bool:
    try:
        parse(text)
    except (ValueError, RecursionError):
        return False
    return True


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)
