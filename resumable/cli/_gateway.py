"""`resumable gateway`: serve a `Gateway` until a signal ends it."""

from __future__ import annotations

import argparse
import logging
import signal
import sys
import threading
import time
from contextlib import closing, suppress

from resumable.cli import _fallbacks as fallbacks
from resumable.cli import _values as values
from resumable.cli._failures import cannot_listen
from resumable.cli._output import Output
from resumable.errors import UsageError

SUMMARY = "make a model API's streams resumable, for any client"


class _Terminated(BaseException):
    """Raised in the main thread by SIGTERM."""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--upstream", required=True, metavar="URL", help="each request's path is appended to it")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=values.port, default=8787, help="0 for any free one (default: 8787)")
    add("--store", default="memory://", metavar="URL", help="or sqlite:///FILE, or redis://HOST")
    add("--live-reasoning", action="store_true", help="pass reasoning on as it arrives")
    add("--live-tools", action="store_true", help="pass a call's arguments on as they arrive")
    add("--always-stream", action="store_true", help="send plain calls upstream as streams")
    add(
        "--max-readers",
        type=values.count,
        default=500,
        metavar="N",
        help="open responses, past which a request gets 503 (default: 500)",
    )
    add(
        "--grace",
        type=values.seconds,
        default=25.0,
        metavar="SECONDS",
        help="how long running replies may go on after SIGTERM (default: 25)",
    )
    fallbacks.add_option(parser)


def run(arguments: argparse.Namespace) -> int:
    from resumable.server.gateway import Gateway

    try:
        from resumable.server.gateway._server import GatewayServer, shorten_pauses
    except ImportError:
        raise UsageError(
            "The gateway needs h11. In the clone, run: pip install '.[gateway]'"
        ) from None

    gateway = Gateway(
        arguments.upstream,
        arguments.store,
        live_reasoning=arguments.live_reasoning,
        live_tools=arguments.live_tools,
        always_stream=arguments.always_stream,
        fallbacks=fallbacks.endpoints(arguments),
        max_readers=arguments.max_readers,
    )
    host, port = arguments.host, arguments.port
    with closing(gateway), Output() as out:
        try:
            server = GatewayServer(gateway, host, port, max_connections=2 * arguments.max_readers)
        except OSError as error:
            raise cannot_listen(f"{host}, port {port}", error) from None
        _allow_many_sockets()
        shorten_pauses()
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        logging.getLogger("resumable").setLevel(logging.INFO)
        # The server gets its own thread, because it must go on answering during the grace.
        threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
        with suppress(KeyboardInterrupt, _Terminated):
            try:
                signal.signal(signal.SIGTERM, _terminate)
                out.write(
                    f"http://{f'[{host}]' if ':' in host else host}:{server.server_address[1]}\n"
                )
                out.say("Use that URL in place of the upstream's. Ctrl-C stops the gateway.")
                while True:  # In short sleeps, since a signal may be delivered to another thread.
                    time.sleep(0.2)
            except _Terminated:
                out.say("Letting running replies finish. A second signal stops them.")
                # Any load balancer passes over a closed port. But only we can resume from memory.
                if arguments.store.strip() != "memory://":
                    server.shutdown()
                    server.server_close()
                gateway.close(arguments.grace)
    return 0


def _terminate(*_: object) -> None:
    raise _Terminated


def _allow_many_sockets() -> None:
    """A stream takes two, and the usual soft limit is 1,024, or 256 on macOS."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
