"""What the user's environment says: the proxy, the certificates to trust, and `.netrc`."""

from __future__ import annotations

import base64
import netrc
import os
import sys
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def ca_location() -> str | None:
    """The file or directory of trusted certificates. Each library alone knows only half of them."""
    return next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)


def netrc_login(host: str) -> str | None:
    """The `Authorization` from this host's own entry. `default` would give it to any host."""
    paths = [os.environ["NETRC"]] if "NETRC" in os.environ else ["~/.netrc", "~/_netrc"]
    path = next(filter(os.path.exists, map(os.path.expanduser, paths)), None)
    try:
        entries = netrc.netrc(path).hosts if path else {}
    except (netrc.NetrcParseError, OSError, UnicodeError):
        return None  # requests ignores such a file too.
    for machine, (login, account, password) in entries.items():
        if machine.lower() == host != "default":
            pair = f"{login or account or ''}:{password or ''}"
            return f"Basic {base64.b64encode(pair.encode()).decode()}"
    return None


def may_name_proxy() -> bool:
    """A quick look, since a full search for a proxy takes a third of a small request's CPU."""
    has_system_settings = sys.platform in ("darwin", "win32")
    return has_system_settings or "_proxy" in " ".join(os.environ).lower()


def proxy_for(url: str) -> str | None:
    """The URL of the proxy that requests would choose."""
    if not may_name_proxy():
        return None
    parts = urlsplit(url)
    proxies = getproxies()
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    # The standard library does not know ranges such as 10.0.0.0/8.
    for exempt in proxies.get("no", "").split(","):
        with suppress(ValueError):
            if ip_address(parts.hostname or "") in ip_network(exempt.strip(), strict=False):
                return None
    return proxy if "://" in proxy else f"http://{proxy}"
