"""Which proxy to use. httpx ignores the proxy variables once it is given a transport."""

import contextlib
import ipaddress
import urllib.request

import httpx

ProxyLike = httpx.Proxy | httpx.URL | str


def as_proxy(proxy: ProxyLike) -> httpx.Proxy:
    if isinstance(proxy, httpx.Proxy):
        return proxy
    # httpx's errors quote the URL, or the part of a password that it took for a port.
    with contextlib.suppress(ValueError, httpx.InvalidURL):
        if (parsed := httpx.Proxy(proxy)).url.host:
            return parsed
    raise ValueError(
        "a proxy's URL, given as proxy= or in a variable such as HTTPS_PROXY, is not valid; write "
        "it as http://user:password@host:port, with the user and the password percent-encoded"
    )


def proxies_from_environment() -> dict[str, str | None]:
    """Return each proxy's URL, or None for no proxy, by the pattern that httpx's `mounts` takes."""
    variables = urllib.request.getproxies()
    routes: dict[str, str | None] = {
        f"{scheme}://": proxy if "://" in proxy else f"http://{proxy}"
        for scheme in ("http", "https", "all")
        if (proxy := variables.get(scheme))
    }
    exempt = [host.strip() for host in variables.get("no", "").split(",")]
    if not routes or "*" in exempt:
        return {}
    return routes | dict.fromkeys(map(_pattern_for, filter(None, exempt)))


def _pattern_for(host: str) -> str:
    if "://" in host:
        return host
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(host.partition("/")[0])
        return f"all://[{address}]" if address.version == 6 else f"all://{address}"
    return "all://localhost" if host.lower() == "localhost" else f"all://*{host}"
