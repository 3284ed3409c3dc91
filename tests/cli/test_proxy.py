import argparse
from contextlib import nullcontext

import pytest
import requests

from resumable.cli import _proxy as proxy
from resumable.testing import FeedServer, LoopbackServer
from tests.platforms import press_ctrl_c


@pytest.fixture
def feed():
    with FeedServer() as server:
        yield server


def start(*words):
    parser = argparse.ArgumentParser()
    proxy.configure(parser)
    return proxy.start(parser.parse_args(words))


def test_it_prints_its_url_cuts_and_stops_quietly(cli, spawn, feed):
    process = spawn("proxy", f"{feed.url}/feed")
    url = process.stdout.readline().decode().strip()
    assert cli("events", url).out.splitlines() == feed.events
    press_ctrl_c(process)
    _, err = process.communicate()
    assert (process.returncode, err.count(b"Cut(events=3)"), b"Traceback" in err) == (130, 3, False)
    assert feed.last_event_ids == [None, "3", "6", "9"]


def test_faults_come_in_order_and_nothing_is_kept(cli, feed):
    with start(feed.url, "--end", "2", "--cut", "30B", "--max-faults", "3") as running:
        status, out, err = cli("events", running.url, "-s")
    assert (status, out.splitlines()) == (0, feed.events)
    assert err.splitlines() == [
        "resumable: Response 1: End(events=2)",
        "resumable: Response 2: Cut(body_bytes=30)",
        "resumable: Response 3: End(events=2)",
    ]
    assert (running.requests, running.faults) == ([], [])


def lines(exchange):
    exchange.respond(200, "data: x\n\n" * 5, content_type=exchange.query["type"])


@pytest.mark.parametrize(
    ("words", "content_type", "cut"),
    [
        ([], "text/html", False),
        ([], "application/json", False),
        ([], "Text/Event-Stream; charset=utf-8", True),
        ([], "application/x-ndjson", True),
        (["--cut", "3"], "text/html", True),
        (["--cut", "3", "--streams-only"], "text/html", False),
    ],
)
def test_only_streams_are_cut_unless_a_fault_is_given(words, content_type, cut):
    with LoopbackServer(lines) as server, start(server.url, *words) as running:
        broken = pytest.raises(requests.exceptions.ChunkedEncodingError)
        with broken if cut else nullcontext():
            assert requests.get(running.url, {"type": content_type}).text.count("x") == 5


def test_a_page_does_not_use_up_a_streams_fault():
    words = ["--cut", "1", "--pass", "--streams-only"]
    with LoopbackServer(lines) as server, start(server.url, *words) as running:
        requests.get(running.url, {"type": "text/html"})
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            requests.get(running.url, {"type": "text/event-stream"})


def test_only_the_proxys_own_origin_becomes_the_servers():
    with LoopbackServer(lines) as server, start(server.url) as running:
        for sent, seen in [
            (running.url, server.url),
            (f"http://localhost:{running.port}", server.url),
            (f"{running.url}0", f"{running.url}0"),
            ("https://other.example", "https://other.example"),
        ]:
            headers = {"Origin": sent, "Referer": f"{sent}/page"}
            requests.post(f"{running.url}/?type=text/plain", headers=headers)
            got = server.requests[-1].headers
            assert (got["Origin"], got["Referer"]) == (seen, f"{seen}/page")


def test_seed_gives_the_same_faults(cli, feed):
    def faults():
        with start(feed.url, "--seed", "1") as running:
            return [cli("events", running.url, "--retry", "0").err.split("\n")[0] for _ in range(4)]

    first = [line for line in faults() if "Response" in line]
    assert first
    assert first == [line for line in faults() if "Response" in line]


def test_mistakes_are_named(cli, feed):
    for words, cause in [
        ([feed.url, "--port", feed.port], "already in use"),
        ([feed.url, "--port", "70000"], "65535"),
        ([feed.url, "--cut", "soon"], "number of events"),
        ([feed.url, "--cut", "1", "--seed", "1"], "not both"),
        (["http://127.0.0.1:port"], "malformed"),
    ]:
        status, _, err = cli("proxy", *words)
        assert (status, cause in err) == (2, True), err
