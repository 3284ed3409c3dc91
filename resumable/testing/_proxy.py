"""A proxy that breaks responses on purpose."""

from __future__ import annotations

import itertools
import math
import re
import selectors
import socket
import ssl
from collections.abc import Callable, Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from resumable.errors import UsageError
from resumable.testing._cutter import Cutter
from resumable.testing._exchange import Exchange
from resumable.testing._faults import Fault, Reset, Stall, random_faults
from resumable.testing._server import LoopbackServer
from resumable.wire.messages import PROBE, Request, origin

_CONNECT_TIMEOUT = 10.0


class Injection(NamedTuple):
    """A fault that happened."""

    number: int
    """The index of the request whose response it broke."""
    fault: Fault


class FlakyProxy(LoopbackServer):
    """Forwards requests to `upstream_url`, and breaks the responses.

    `.url` is the upstream's URL, path and query included, at the proxy's address, in plain HTTP.
    Each request gets an upstream connection of its own, which a fault closes. An upstream that
    cannot be reached is a 502. An `Origin` or `Referer` that names the proxy is changed to name the
    upstream, so that a page that was loaded through the proxy passes the upstream's CSRF check.

    Args:
        upstream_url: The server to forward to.
        script: One entry for each response: a `Fault`, or `None` to let it pass. Once the script
            has run out, every response passes.
        repeat: Go through the script again and again.
        seed: Short for the script `random_faults(seed)`.
        streams_only: Let all but SSE and NDJSON responses pass, without using up the script.
        max_faults: Let every response pass after this many faults.
        on_fault: A function that is called with the `Injection` of each fault.
        port: The port to listen on. By default, a free one is chosen.
        upstream_tls: The context that verifies an https upstream.
        record: Whether to keep `requests` and `faults`. Turn it off for a long run.

    Raises:
        UsageError: If the URL is not valid, or both a script and a seed are given.

    Example:
        with FlakyProxy(url, [Cut(events=3), None, Reset(bytes=100)]) as proxy:
            events = list(resumable.events(proxy.url))
    """

    faults: list[Injection]
    """The faults that happened, in order. `on_fault` is called with each."""

    def __init__(
        self,
        upstream_url: str,
        script: Iterable[Fault | None] = (),
        *,
        repeat: bool = False,
        seed: int | None = None,
        streams_only: bool = False,
        max_faults: int | None = None,
        on_fault: Callable[[Injection], object] | None = None,
        port: int = 0,
        upstream_tls: ssl.SSLContext | None = None,
        record: bool = True,
    ) -> None:
        try:
            scheme, host, upstream_port = origin(upstream_url)
            (host or "").encode("idna")
        except ValueError:
            raise UsageError("The upstream's URL is malformed: check its host and port.") from None
        if scheme not in ("http", "https") or not host or not upstream_port:
            raise UsageError("The upstream must be a URL that starts with http:// or https://.")
        if seed is not None:
            if script:
                raise UsageError("Give a script or a seed, not both.")
            script = random_faults(seed)
        parts = urlsplit(upstream_url)
        self.faults = []
        self._script = itertools.cycle(script) if repeat else iter(script)
        self._faults_left = math.inf if max_faults is None else max_faults
        self._streams_only = streams_only
        self._on_fault = on_fault
        self._address = (host, upstream_port)
        self._host = parts.netloc.rpartition("@")[2]
        self._upstream_origin = f"{scheme}://{self._host}"
        self._upstream_tls = (
            upstream_tls or ssl.create_default_context() if scheme == "https" else None
        )
        super().__init__(self._relay, port=port, record=record)
        self.url = parts._replace(scheme="http", netloc=f"127.0.0.1:{self.port}").geturl()

    def _relay(self, exchange: Exchange) -> None:
        # A reply's test of the server is no part of its stream, and must not use up a fault.
        if PROBE in exchange.request.headers:
            cutter = Cutter(exchange.request.method, None)
        elif self._streams_only:
            cutter = Cutter(exchange.request.method, None, self._reserve_fault)
        else:
            cutter = Cutter(exchange.request.method, self._reserve_fault())
        try:
            last = self._forward(exchange, cutter)
        finally:
            if cutter.fault and not cutter.fault_reached:
                with self._lock:
                    self._faults_left += 1
        fault = cutter.fault if cutter.fault_reached else None
        # The fault is recorded before the last bytes are sent, so a test sees it once it is cut.
        if fault:
            injection = Injection(exchange.number, fault)
            if self._record:
                self.faults.append(injection)
            if self._on_fault:
                self._on_fault(injection)
        if last is not None:
            exchange.raw(last)
            _finish(exchange, fault, cutter.whole)

    def _reserve_fault(self) -> Fault | None:
        with self._lock:
            fault = next(self._script, None) if self._faults_left > 0 else None
            self._faults_left -= fault is not None
            return fault

    def _forward(self, exchange: Exchange, cutter: Cutter) -> bytes | None:
        """Forward a response but for its last bytes. Return those, or `None` if it broke off."""
        try:
            upstream = self._connect()
        except OSError as error:
            exchange.respond(502, f"FlakyProxy cannot reach {self._host}: {error}")
            return None
        with upstream, selectors.DefaultSelector() as selector:
            try:
                upstream.sendall(self._encode(exchange.request, cutter.fault))
            except OSError:
                exchange.reset()
                return None
            upstream.setblocking(False)
            selector.register(upstream, selectors.EVENT_READ)
            selector.register(exchange, selectors.EVENT_READ)
            while all(key.fileobj is upstream for key, _ in selector.select()):
                try:
                    data = upstream.recv(65536)
                except (BlockingIOError, ssl.SSLWantReadError):
                    continue
                except OSError:
                    exchange.reset()
                    break
                out = cutter.feed(data) if data else cutter.flush()
                if cutter.fault_reached or cutter.whole or not data:
                    return out
                exchange.raw(out)
        return None

    def _connect(self) -> socket.socket:
        upstream = socket.create_connection(self._address, _CONNECT_TIMEOUT)
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if self._upstream_tls:
            return self._upstream_tls.wrap_socket(upstream, server_hostname=self._address[0])
        return upstream

    def _encode(self, request: Request, fault: Fault | None) -> bytes:
        changes = {"Host": self._host, "Expect": None, "Transfer-Encoding": None}
        if request.body is not None:
            changes["Content-Length"] = str(len(request.body))
        ours = rf"^http://(127\.0\.0\.1|localhost):{self.port}(?=/|$)"
        for name in ("Origin", "Referer"):
            if name in request.headers:
                changes[name] = re.sub(ours, lambda _: self._upstream_origin, request.headers[name])
        if self._streams_only or (fault and fault.events):
            changes["Accept-Encoding"] = "identity"  # Compressed events cannot be counted.
        target = urlsplit(request.url)._replace(scheme="", netloc="").geturl() or "/"
        fields = "".join(f"{k}: {v}\r\n" for k, v in request.headers.merge(changes).items())
        head = f"{request.method} {target} HTTP/1.1\r\n{fields}\r\n"
        return head.encode(errors="surrogateescape") + (request.body or b"")


def _finish(exchange: Exchange, fault: Fault | None, whole: bool) -> None:
    if whole:
        exchange.keep_alive()
    elif isinstance(fault, Reset):
        exchange.reset()
    elif isinstance(fault, Stall) and fault.seconds is None:
        exchange.stall()
    elif isinstance(fault, Stall) and fault.seconds:
        exchange.pause(fault.seconds)
        exchange.cut()
    else:
        exchange.cut()
