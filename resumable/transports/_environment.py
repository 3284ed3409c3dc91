"""What the user's environment says: the proxy, the certificates to trust, and `.netrc`."""

from __future__ import annotations

import netrc
import os
import ssl
import sys
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

from urllib3.exceptions import SSLError
from urllib3.util import ssl_

from resumable.wire.messages import basic_login

_HOME = "USERPROFILE" if sys.platform == "win32" else "HOME"
_CA_VARIABLES = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR")


def ca_location() -> str | None:
    """The file or directory of trusted certificates. Each library alone knows only half of them."""
    return next(filter(None, map(os.environ.get, _CA_VARIABLES)), None)


def tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """One context for all that trust these certificates, or with neither, the system's.

    A bundle that has changed on disk is loaded again.
    """
    system = ssl.get_default_verify_paths()[:2] if not (file or folder) else ()
    try:
        stamps = [(path, os.stat(path).st_mtime_ns) for path in (file, folder, *system) if path]
        return _loaded(file, folder, (*stamps, ssl.SSLContext))  # gevent replaces that class.
    except OSError as error:
        raise SSLError(error) from error


@lru_cache(8)
def _loaded(file: str | None, folder: str | None, stamp: object) -> ssl.SSLContext:
    context = ssl_.create_urllib3_context()
    if file or folder:
        context.load_verify_locations(file, folder)
    else:
        context.load_default_certs()
    # urllib3 sets these at each connection, which is not safe while another thread connects.
    context.set_alpn_protocols(ssl_.ALPN_PROTOCOLS)
    vars(context)["set_alpn_protocols"] = lambda protocols: None
    return context


def netrc_file() -> str | None:
    """The path of the user's `.netrc`, if there is one."""
    for path in _netrc_paths(os.environ.get("NETRC"), os.environ.get(_HOME)):
        if os.access(path, os.F_OK):
            return path
    return None


@lru_cache(1)
def _netrc_paths(named: str | None, home: str | None) -> list[str]:
    return list(map(os.path.expanduser, ["~/.netrc", "~/_netrc"] if named is None else [named]))


def netrc_login(host: str) -> str | None:
    """The `Authorization` from this host's own entry. `default` would give it to any host."""
    path = netrc_file()
    try:
        entries = netrc.netrc(path).hosts if path else {}
    except (netrc.NetrcParseError, OSError, UnicodeError):
        return None  # requests ignores such a file too.
    for machine, (login, account, password) in entries.items():
        if machine.lower() == host != "default":
            return basic_login(login or account or "", password or "")
    return None


def may_name_proxy() -> bool:
    """A quick look, since a full search for a proxy takes a third of a small request's CPU."""
    has_system_settings = sys.platform in ("darwin", "win32")
    names = getattr(os.environ, "_data", os.environ)  # The mapping would decode each in Python.
    return has_system_settings or "_proxy" in str(list(names)).lower()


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
