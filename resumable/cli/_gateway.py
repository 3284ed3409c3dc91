"""`resumable gateway`: serve a `Gateway` with waitress."""

from __future__ import annotations

import argparse
import logging
import os
import signal
import socket
import threading
from contextlib import closing, suppress

from resumable.cli import _fallbacks as fallbacks
from resumable.cli import _values as values
from resumable.cli._output import Output
from resumable.errors import UsageError

SUMMARY = "make a model API's streams resumable, for any client"

THREADS = 256
"""Each reader holds a thread. This number leaves room beyond a relay's 200 producers."""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--upstream", required=True, metavar="URL", help="each request's path is appended to it")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=values.port, default=8787, help="0 for any free one (default: 8787)")
    add("--store", default="memory://", metavar="URL", help="or sqlite:///FILE, or redis://HOST")
    add("--live-reasoning", action="store_true", help="pass reasoning on as it arrives")
    fallbacks.add_option(parser)


def run(arguments: argparse.Namespace) -> int:
    try:
        from waitress.server import create_server
    except ImportError:
        raise UsageError(
            "The gateway needs waitress. In the clone, run: pip install '.[gateway]'"
        ) from None
    from resumable.server.gateway import Gateway
    from resumable.server.gateway._caller import MAX_BODY_BYTES

    gateway = Gateway(
        arguments.upstream,
        arguments.store,
        live_reasoning=arguments.live_reasoning,
        fallbacks=fallbacks.endpoints(arguments),
    )
    with closing(gateway), Output() as out:
        listener = _listen(arguments.host, arguments.port)
        server = create_server(
            gateway,
            sockets=[listener],
            threads=THREADS,
            connection_limit=1000,
            asyncore_use_poll=True,
            max_request_body_size=MAX_BODY_BYTES + 1,
        )
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("resumable").setLevel(logging.INFO)
        host = f"[{arguments.host}]" if ":" in arguments.host else arguments.host
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        out.write(f"http://{host}:{listener.getsockname()[1]}\n")
        out.say("Use that URL in place of the upstream's. Ctrl-C stops the gateway.")
        # The server gets its own thread: here a signal would end it before readers were told.
        serving = threading.Thread(target=server.run, daemon=True)
        serving.start()
        with suppress(KeyboardInterrupt):
            serving.join()
        gateway.close()
        server.task_dispatcher.shutdown()
    return 0


def _listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise UsageError(f"Cannot listen on {host}, port {port}: {reason}.") from None
