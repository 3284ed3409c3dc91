"""Our client, against three gunicorn workers that share a store."""

import json
import os
import signal
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

import resumable
from resumable.testing import Cut, End, FlakyProxy, Reset
from tests.server.support import serve_views


@pytest.fixture(scope="module", params=["sqlite", "redis"])
def site(request, tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    store_url = f"sqlite:///{directory}/streams.db"
    if request.param == "redis":
        store_url = request.getfixturevalue("private_redis")
    options = ["--workers=3", "--threads=8"]
    with serve_views(directory, store_url, *options, lease=1, heartbeat=0.1) as url:
        yield url


@pytest.fixture
def runs(tmp_path):
    return tmp_path / "runs"


def numbers(count):
    return [f"{n} é\n" for n in range(count)]


@pytest.mark.parametrize("framework", ["flask", "django"])
def test_client_cut_twenty_times_gets_the_exact_stream_from_one_run(site, runs, framework):
    faults = [Cut(events=1), End(events=2), Cut(body_bytes=130), Cut(events=3), Reset(events=4)]
    order = {"runs": str(runs), "count": 80, "delay": 0.008}
    with FlakyProxy(f"{site}/{framework}/count", faults * 4) as proxy:
        assert [event.data for event in resumable.events(proxy.url, json=order)] == numbers(80)
    assert len(proxy.faults) == 20
    assert len(runs.read_text().split()) == 1


def test_killing_the_producers_worker_gives_the_prefix_and_then_an_error(site, runs):
    order = {"runs": str(runs), "count": 5, "hang": True}
    with resumable.events(f"{site}/flask/count", json=order) as stream:
        events = iter(stream)
        assert [next(events).data for _ in range(5)] == numbers(5)
        os.kill(int(runs.read_text()), signal.SIGKILL)
        with pytest.raises(resumable.ProviderError) as caught:
            next(events)
    assert caught.value.error["code"] == "lost"
    assert len(runs.read_text().split()) == 1


@contextmanager
def asked_in_http_1_0(url, order):
    """Yield the response as a file, once its first event has come."""
    parts, body = urlsplit(url), json.dumps(order)
    head = f"POST {parts.path} HTTP/1.0\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", parts.port), 20) as sock:
        sock.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        with sock.makefile("rb") as response:
            assert any(line.startswith(b"data: 0") for line in response)
            yield response


@pytest.mark.parametrize("framework", ["flask", "django"])
def test_whole_response_in_http_1_0_ends_tidily(site, runs, framework):
    order = {"runs": str(runs), "count": 3, "delay": 0.01}
    with asked_in_http_1_0(f"{site}/{framework}/count", order) as response:
        assert response.read().endswith(b"data: done\n\n")


@pytest.mark.parametrize(
    ("framework", "threads", "end"),
    [
        ("flask", 2, "SIGKILL"),
        ("django", 2, "SIGKILL"),
        ("flask", 1, "SIGABRT"),  # gunicorn's timeout, after which the worker tidies up.
    ],
)
def test_dead_worker_resets_a_response_in_http_1_0(tmp_path, runs, framework, threads, end):
    order = {"runs": str(runs), "count": 1, "hang": True}
    with (
        serve_views(tmp_path, "memory://", f"--threads={threads}") as url,
        asked_in_http_1_0(f"{url}/{framework}/count", order) as response,
    ):
        os.kill(int(runs.read_text()), signal.Signals[end])
        with pytest.raises(ConnectionResetError):
            response.read()


def test_client_comes_back_to_sync_workers_that_end_each_response(tmp_path, sqlite_url, runs):
    order = {"runs": str(runs), "count": 20, "delay": 0.015}
    with serve_views(tmp_path, sqlite_url, "--workers=2", max_response_time=0.08) as url:
        stream = resumable.events(f"{url}/flask/count", json=order)
        assert [event.data for event in stream] == numbers(20)
    assert stream.recoveries
    assert len(runs.read_text().split()) == 1


def test_client_that_resumes_a_failed_stream_raises_again(tmp_path, site):
    order = {"runs": str(tmp_path / "missing" / "runs"), "count": 1}
    with pytest.raises(resumable.ProviderError) as first:
        list(resumable.events(f"{site}/flask/count", json=order))
    with pytest.raises(resumable.ProviderError) as again:
        list(
            resumable.events(f"{site}/flask/count", json=order, resume_from=first.value.checkpoint)
        )
    assert first.value.error["code"] == again.value.error["code"] == "failed"


@pytest.mark.parametrize("cut", [Cut(events=0), Cut(bytes=0)])
def test_get_that_is_cut_before_its_first_event_runs_its_producer_once(site, runs, cut):
    order = {"order": json.dumps({"runs": str(runs), "count": 3, "delay": 0.05})}
    with FlakyProxy(f"{site}/flask/count", [cut]) as proxy:
        assert [event.data for event in resumable.events(proxy.url, params=order)] == numbers(3)
    assert (len(proxy.requests), len(runs.read_text().split())) == (2, 1)
