"""The proxy variables, which httpx ignores once it is given a transport."""

import contextlib
import ipaddress
import urllib.request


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
