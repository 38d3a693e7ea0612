"""Keeping our requests' secrets out of what httpx and the libraries under it log.

The filters act only while a task is sending one of our requests, so that the program's own
requests are logged as ever.
"""

import contextvars
import functools
import logging

import httpx

from .errors import describe

sending: contextvars.ContextVar[httpx.Request | None] = contextvars.ContextVar(
    "trio_sse.sending", default=None
)


@functools.cache
def install_filters() -> None:
    """Not at import: `dictConfig` would then find these loggers existing, and disable them."""
    for version in "", "2":
        logging.getLogger(f"httpx{version}").addFilter(_shorten_the_url)
        for part in "http11", "http2":
            logging.getLogger(f"httpcore{version}.{part}").addFilter(_keep_only_the_step)
    for name in "hpack.hpack", "hpack.table":  # They print each HTTP/2 header, `:path` included.
        logging.getLogger(name).addFilter(lambda record: sending.get() is None)


def _shorten_the_url(record: logging.LogRecord) -> bool:
    if (request := sending.get()) and isinstance(record.args, tuple):
        record.args = tuple(describe(arg) if arg is request.url else arg for arg in record.args)
    return True


def _keep_only_the_step(record: logging.LogRecord) -> bool:
    # After its name come the response's headers or an error, and either can echo the URL.
    if sending.get():
        record.msg, record.args = record.getMessage().partition(" ")[0], ()
    return True
