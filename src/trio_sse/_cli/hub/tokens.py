"""Making and checking the tokens that say who may use which topics."""

import base64
import functools
import math
import time
from typing import Any, Literal

import attrs
import jwt

Action = Literal["subscribe", "publish"]

_ALGORITHM = "HS256"
_LATEST_EXPIRY = 1e11  # The year 5138. An `exp` in milliseconds is past it.
_CACHED_TOKENS = 1024


class BadToken(Exception):
    """A token was refused. The message is for the client, and quotes nothing from the token."""


@attrs.frozen
class Grant:
    """What a token with a good signature allows."""

    patterns: dict[Action, tuple[str, ...]]
    expires_at: float

    def allows(self, action: Action, topic: str) -> bool:
        return any(
            topic.startswith(pattern[:-1]) if pattern.endswith("*") else topic == pattern
            for pattern in self.patterns[action]
        )


class Tokens:
    def __init__(self, secret: bytes) -> None:
        encoded = base64.urlsafe_b64encode(secret).rstrip(b"=").decode()
        self._key = jwt.PyJWK({"kty": "oct", "k": encoded}, _ALGORITHM)
        # A publisher sends one token again and again. A bad token raises, so it is not cached.
        self._cached_grant = functools.lru_cache(_CACHED_TOKENS)(self._grant)

    def make(self, *, subscribe: list[str], publish: list[str], lifetime: float) -> str:
        expiry = math.ceil(time.time() + lifetime)
        claims = {"subscribe": subscribe, "publish": publish, "exp": expiry}
        return jwt.encode(claims, self._key, _ALGORITHM)

    def verify(self, token: str) -> tuple[Grant, float]:
        """Return what the token allows, and for how many more seconds. Raises `BadToken`."""
        grant = self._cached_grant(token)
        if (remaining := grant.expires_at - time.time()) <= 0:
            raise BadToken("the token has expired")
        return grant, remaining

    def _grant(self, token: str) -> Grant:
        try:
            # PyJWT would read an `exp` from a string, and refuse the `iat` of a clock that is fast.
            claims = jwt.decode(
                token, self._key, [_ALGORITHM], options={"verify_exp": False, "verify_iat": False}
            )
        except jwt.ImmatureSignatureError:
            raise BadToken("the token is not valid yet") from None
        except jwt.InvalidAudienceError:
            raise BadToken("the token has an aud claim, so it is for another service") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError):
            raise BadToken(
                "the token is not a well-formed JWT, signed by HS256 with this hub's secret"
            ) from None
        expiry: Any = claims.get("exp")
        if type(expiry) not in (int, float) or not 0 <= expiry < _LATEST_EXPIRY:
            raise BadToken("the token needs an exp claim: a number of seconds since 1970")
        actions: list[Action] = ["subscribe", "publish"]
        return Grant({action: _patterns(claims, action) for action in actions}, expiry)


def _patterns(claims: dict[str, Any], action: Action) -> tuple[str, ...]:
    patterns = claims.get(action, [])
    # Read letter by letter, the string "news.*" would allow every topic.
    if not (isinstance(patterns, list) and all(isinstance(each, str) for each in patterns)):
        raise BadToken(f"the token's {action} claim must be a list of strings")
    return tuple(patterns)
