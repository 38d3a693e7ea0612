"""How a request or its response can fail. No message shows credentials, a query or a body."""

import errno
import socket
import ssl
import sys
from collections.abc import Iterator

import httpx

from .._wire.errors import StreamError

if sys.platform != "win32":
    import resource  # Now, because importing takes a descriptor.


class ConnectFailed(StreamError):
    """No usable response came.

    The name, the connection or the certificate failed, the response's headers could not be read, or
    there were too many redirects.
    """

    def __init__(self, message: str, *, retryable: bool = True) -> None:
        super().__init__(message)
        self.retryable = retryable
        """False when trying again cannot help, as with a bad certificate."""


class BadResponse(StreamError):
    """The server answered, but not with a stream. `body` is the first 64 KiB of its answer."""

    def __init__(self, message: str, response: httpx.Response, body: bytes) -> None:
        super().__init__(message)
        self.status_code = response.status_code
        self.headers = response.headers
        self.body = body


class BadStatus(BadResponse):
    """The response's status was not 2xx."""


class BadContentType(BadResponse):
    """The status was 2xx, but the body is not a stream of events."""


class ConnectionLost(StreamError):
    """The stream broke before its end, so events may be missing."""


class IdleTimeout(StreamError):
    """No byte arrived for the source's `idle_timeout`."""


class UnreadableHead(httpx.RemoteProtocolError):
    """Our transport's error for an answer whose status line or headers make no sense."""


def describe(url: httpx.URL) -> str:
    """Return `url` without its user, password, query and fragment."""
    path = url.raw_path.partition(b"?")[0]
    return f"{url.scheme}://{url.netloc.decode()}{path.decode()}"


def is_kind(error: BaseException, *names: str) -> bool:
    """Test for httpx's errors by name: httpx2's are named alike, but are other classes."""
    return any(
        kind.__name__ in names and kind.__module__.startswith("httpx")
        for kind in type(error).__mro__
    )


def connect_failed(error: Exception, url: httpx.URL) -> ConnectFailed:
    reason, advice, retryable = _reason(error), "check the address and that the server is up", True
    causes = list(_causes(error))
    if _is_about_the_head(error, causes):
        return ConnectFailed(
            f"{describe(url)} answered, but the head of its response cannot be read: {reason}; "
            "check the URL's scheme and port, and what the server sends"
        )
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        advice, retryable = "to trust a private authority, use open_client(verify=context)", False
    elif _out_of_descriptors(causes):
        reason, advice = "too many open files", _advice_on_descriptors()
    elif is_kind(error, "ProxyError"):  # Its message starts with the proxy's status.
        advice = "check the proxy's address, credentials and rules"
        retryable = not reason.startswith(("401", "403", "405", "407"))
    elif is_kind(error, "PoolTimeout"):
        reason, advice = "the client's connections are all in use", "open_client() has no such cap"
    elif is_kind(error, "LocalProtocolError", "UnsupportedProtocol"):
        # httpx's own message would quote the header's value, which may be a key.
        reason, retryable = "the request is not valid HTTP", False
        advice = "check the URL's scheme, and the headers for line breaks and outer spaces"
    return ConnectFailed(
        f"could not connect to {describe(url)}: {reason}; {advice}", retryable=retryable
    )


def connection_lost(error: BaseException, origin: str) -> ConnectionLost:
    return ConnectionLost(
        f"the stream from {origin} broke before its end: {_reason(error)}; "
        "events may be missing, so open it again"
    )


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]  # One for each address that was tried.
        else:
            error = error.__cause__ or error.__context__


def _is_about_the_head(error: Exception, causes: list[BaseException]) -> bool:
    # httpx has the same class for a server that hangs up, but then h11 has found no fault.
    return isinstance(error, UnreadableHead) or (
        is_kind(error, "RemoteProtocolError")
        and any(type(cause).__module__.startswith("h11") for cause in causes)
    )


def _reason(error: BaseException) -> str:
    if is_kind(error, "TimeoutException"):
        return "it timed out"
    for cause in _causes(error):
        if isinstance(cause, OSError) and cause.strerror:
            return cause.strerror
    # h11 quotes the bytes that it could not parse, and they may echo the request.
    text = str(error).partition("bytearray(")[0].partition("b'")[0].rstrip(":. ")
    return text or type(error).__name__


def _out_of_descriptors(causes: list[BaseException]) -> bool:
    # A name lookup that cannot open a file fails with some other code, so ask the system.
    try:
        socket.socket().close()
    except OSError as probe:
        causes = [*causes, probe]
    return any(getattr(cause, "errno", None) in (errno.EMFILE, errno.ENFILE) for cause in causes)


def _advice_on_descriptors() -> str:
    if sys.platform == "win32":
        return "each stream holds a socket, so open fewer at once"
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return (
        f"each stream holds a file descriptor and this process may have {limit} (RLIMIT_NOFILE), "
        "so raise that with `ulimit -n`, or open fewer at once"
    )
