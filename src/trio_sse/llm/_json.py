"""Parsing JSON as providers write it."""

import itertools
import json
import re
from typing import Any, NoReturn

import msgspec

MAX_DEPTH = 200
"""The deepest nesting allowed. Python's own limit varies, and may exceed what it can write."""

STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"?')
_BRACKET = re.compile(r"[][{}]")
_ALWAYS_SHALLOW = 2 * MAX_DEPTH  # JSON with this few characters cannot be too deep.

parse_strictly = msgspec.json.Decoder().decode
"""Four times as fast as `json.loads`. Raises `ValueError` or `RecursionError`."""


def parse(text: str) -> Any:
    """Parse a payload. Raises `ValueError` if it is not JSON, or `RecursionError` if too deep."""
    if len(text) > _ALWAYS_SHALLOW:
        _check_depth(text)
    try:
        return parse_strictly(text)
    except ValueError:
        # The slower parser also accepts half of an emoji, or a logprob of -Infinity.
        return json.loads(text)


def parse_arguments(text: str) -> Any:
    """Return a tool call's arguments, or None if they are not JSON."""
    _check_depth(text)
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


def _check_depth(text: str) -> None:
    if text.count("{") + text.count("[") > MAX_DEPTH and text.lstrip()[0] in "{[":
        steps = (1 if mark in "{[" else -1 for mark in _BRACKET.findall(STRING.sub("", text)))
        if max(itertools.accumulate(steps)) > MAX_DEPTH:
            raise RecursionError


def _refuse(constant: str) -> NoReturn:
    raise ValueError(constant)
