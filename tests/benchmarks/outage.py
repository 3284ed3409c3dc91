"""A real outage: the kernel drops every packet in mid-stream, and tells nobody.

Run `python -m tests.benchmarks.outage`. It needs Linux, `unshare`, `ip` and `nft`. The servers, the
clients and the firewall rule live in a new network namespace, which has only a loopback device and
no name, and which the kernel removes when the script ends. Every client has default settings.
"""

import argparse
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlsplit

import anthropic
import openai

import resumable
from resumable.integrations.sdk import http_client
from resumable.testing import FakeModel, FeedServer, FileServer
from tests.benchmarks.soak.process import in_another_process

PIECES = 200
DELAY = 0.03
PATIENCE = 120
"""The seconds after an outage in which every client must have finished."""
TEXT = " ".join(f"word{n}" for n in range(PIECES))
CONTENT = random.Random(0).randbytes(PIECES * 32 * 1024)
ASK = {"model": "m", "messages": [{"role": "user", "content": "Count."}], "max_tokens": 1000}


class SlowFileServer(FileServer):
    def _answer(self, exchange):
        send = exchange.send

        def trickle(body):
            for start in range(0, len(body), step := len(CONTENT) // PIECES):
                exchange.pause(DELAY)
                send(body[start : start + step])

        exchange.send = trickle
        super()._answer(exchange)


class Watch:
    """When one client got each piece, and how it recovered."""

    def __init__(self):
        self.times, self.recoveries = [], []
        self.under_way = threading.Event()

    def saw(self, piece):
        self.times.append(time.monotonic())
        if len(self.times) == 20:
            self.under_way.set()
        return piece


def events(url, watch):
    stream = resumable.events(url, on_recovery=watch.recoveries.append)
    return [watch.saw(event.json()["n"]) for event in stream] == list(range(1, PIECES + 1))


def reply(url, watch):
    url += "/v1/chat/completions"
    pieces = resumable.generate(url, json=ASK, on_recovery=watch.recoveries.append)
    return "".join(map(watch.saw, pieces)) == TEXT


def openai_sdk(url, watch):
    http = http_client(on_recovery=watch.recoveries.append)
    with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", http_client=http) as client:
        chunks = client.chat.completions.create(**ASK, stream=True)
        return "".join(watch.saw(chunk.choices[0].delta.content or "") for chunk in chunks) == TEXT


def anthropic_sdk(url, watch):
    http = http_client(on_recovery=watch.recoveries.append)
    with (
        anthropic.Anthropic(base_url=url, api_key="unused", http_client=http) as client,
        client.messages.stream(**ASK) as stream,
    ):
        return "".join(map(watch.saw, stream.text_stream)) == TEXT


def download(url, watch):
    with tempfile.TemporaryDirectory() as directory:
        path = resumable.download(
            url,
            Path(directory, "file"),
            progress=lambda done, size: watch.saw(done),
            on_recovery=watch.recoveries.append,
        )
        return path.read_bytes() == CONTENT


CLIENTS = {
    "`events`": (events, "feed"),
    "`generate`": (reply, "model"),
    "The openai SDK": (openai_sdk, "model"),
    "The anthropic SDK": (anthropic_sdk, "model"),
    "`download`": (download, "file"),
}


def nft(command):
    return subprocess.run(["nft", "--json", command], check=True, stdout=subprocess.PIPE).stdout


def black_out(seconds, ports):
    """Drop packets as they arrive, since a drop on the way out is reported to the sender."""
    ports = ", ".join(map(str, ports))
    nft("add table inet outage")
    try:
        nft("add chain inet outage in { type filter hook input priority 0; }")
        for side in ("sport", "dport"):
            nft(f"add rule inet outage in tcp {side} {{ {ports} }} counter drop")
        time.sleep(seconds)
        listed = json.loads(nft("list table inet outage"))["nftables"]
    finally:
        nft("delete table inet outage")
    steps = [step for entry in listed if "rule" in entry for step in entry["rule"]["expr"]]
    return sum(step["counter"]["packets"] for step in steps if "counter" in step)


def survive(seconds, urls):
    """Print a row for each client, and return whether all were right."""
    watches = {name: Watch() for name in CLIENTS}
    pool, passed = ThreadPoolExecutor(len(CLIENTS)), True
    results = {
        name: pool.submit(client, urls[server], watches[name])
        for name, (client, server) in CLIENTS.items()
    }
    for watch in watches.values():
        watch.under_way.wait(30)
    dropped = black_out(seconds, [urlsplit(url).port for url in urls.values()])
    restored = time.monotonic()
    for name, watch in watches.items():
        try:
            outcome = "right" if results[name].result(PATIENCE) else "WRONG"
        except Exception as error:
            outcome = f"FAILED: {error!r}"
        silence, back = max(((b - a, b) for a, b in pairwise(watch.times)), default=(0, restored))
        if outcome == "right" and not (dropped and silence >= seconds * 0.9):
            outcome = "MISSED the outage"
        ways = ", ".join(dict.fromkeys(recovery.strategy for recovery in watch.recoveries))
        how = f"{ways}, at try {len(watch.recoveries)}" if ways else "TCP's own retransmission"
        print(
            f"| {seconds:g} s | {dropped} | {name} | {outcome} | {how} | {back - restored:.1f} s |"
        )
        passed &= outcome == "right"
    return passed


def inside(outages):
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("This is not a fresh network namespace.")
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with ExitStack() as stack:
        servers = {
            "feed": in_another_process(FeedServer, PIECES, delay=DELAY),
            "model": in_another_process(FakeModel, TEXT, diverge=False, delay=DELAY),
            "file": in_another_process(SlowFileServer, CONTENT),
        }
        urls = {name: stack.enter_context(server).url for name, server in servers.items()}
        print("| Outage | Packets dropped | Client | Result | Went on by | After the network did |")
        print("|---|---|---|---|---|---|")
        results = [survive(seconds, urls) for seconds in outages]
    return all(results)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seconds", nargs="*", type=float, default=[5, 60], help="each outage")
    parser.add_argument("--outer", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    namespace = os.readlink("/proc/self/ns/net")
    if arguments.outer in (None, namespace):
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        command = [sys.executable, "-m", __spec__.name, *map(str, arguments.seconds)]
        os.execvp("unshare", [*unshare, *command, "--outer", namespace])
    passed = inside(arguments.seconds)
    sys.stdout.flush()
    os._exit(not passed)  # A client that hangs must not hold the script.


if __name__ == "__main__":
    main()
