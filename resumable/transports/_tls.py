"""One TLS context for all the connections that trust the same certificates."""

from __future__ import annotations

import os
import ssl
from functools import lru_cache

from urllib3.exceptions import SSLError
from urllib3.util import ssl_


def tls_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """With neither, it trusts the system's. A bundle that has changed on disk is loaded again."""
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
