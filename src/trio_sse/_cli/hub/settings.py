"""What both commands check before they start: extras, the secret, and numbers."""

import importlib.util
import math
import os
import re

from ..terminal import CommandError

SECRET_VARIABLE = "TRIO_SSE_SECRET"
MIN_SECRET_SIZE = 32  # RFC 7518 wants a key as long as the hash.
HOW_TO_MAKE_A_SECRET = f"export {SECRET_VARIABLE}=$(openssl rand -hex {MIN_SECRET_SIZE})"

_MODULES = {"hub": ["jwt", "prometheus_client"], "redis": ["coredis"]}
_MAX_NUMBER = 999_999_999


def require_extras(*extras: str) -> None:
    missing = [name for name in extras if not all(map(importlib.util.find_spec, _MODULES[name]))]
    if missing:
        raise CommandError(
            f"this needs the {' and the '.join(f'`{name}` extra' for name in missing)}: "
            f'pip install "PATH[{",".join(missing)}]", where PATH is a checkout of trio-sse'
        )


def read_secret() -> bytes | None:
    """Return the secret, or None if it is not set. Raises `CommandError` if it is too short.

    An empty secret counts as too short, because it is most likely a deployment's mistake.
    """
    if SECRET_VARIABLE not in os.environ:
        return None
    secret = os.fsencode(os.environ[SECRET_VARIABLE])
    if len(secret) < MIN_SECRET_SIZE:
        raise CommandError(
            f"{SECRET_VARIABLE} must have at least {MIN_SECRET_SIZE} bytes; "
            f"make one with: {HOW_TO_MAKE_A_SECRET}"
        )
    return secret


# These are not argparse types, whose failures come with several lines of usage.


def whole_number(option: str, text: str, least: int, most: int = _MAX_NUMBER) -> int:
    if not (re.fullmatch("[0-9]{1,10}", text) and least <= int(text) <= most):
        raise CommandError(f"{option} must be a whole number from {least} to {most}")
    return int(text)


def seconds(option: str, text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value <= _MAX_NUMBER:
        raise CommandError(f"{option} must be a number of seconds above 0, up to {_MAX_NUMBER}")
    return value
