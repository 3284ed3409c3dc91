"""What needs code of its own on Windows. Elsewhere, that code is switched on where it can be."""

import contextlib
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
import requests
import tenacity
import trustme

import resumable
from resumable import _windows as windows
from resumable._core.lock import try_lock
from resumable.cli import main
from resumable.integrations._forwarding import opened
from resumable.integrations.sdk._transport import HttpxTransport
from resumable.testing import FeedServer, FileServer
from resumable.transports import _internals
from resumable.transports.base import Abort
from tests.core.support import eventually, script, sse, status
from tests.platforms import WINDOWS, interrupt_main_thread


@pytest.fixture(autouse=True)
def as_on_windows(monkeypatch):
    for module in (windows, _internals):
        monkeypatch.setattr(module, "WINDOWS", True)


@pytest.fixture
def deaf(serve, tmp_path, monkeypatch):
    """`deaf(stage)` gives the URL of a server that falls silent there, and ignores a hang-up."""
    over, silent = threading.Event(), threading.Event()

    def handler(exchange):
        if exchange.path.endswith("body"):
            exchange.start(headers={"Connection": "close"} if "last" in exchange.path else None)
            exchange.send(sse(1))
        silent.set()
        over.wait(60)

    def start(stage):
        if stage in ("handshake", "upload"):
            silent.set()
            scheme = "https" if stage == "handshake" else "http"
            return f"{scheme}://127.0.0.1:{unattended.getsockname()[1]}"
        if stage == "TLS body":
            ca, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            ca.issue_cert("127.0.0.1").configure_cert(context)
            ca.cert_pem.write_to_path(tmp_path / "ca.pem")
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "ca.pem"))
            return f"{serve(handler, context).url}/body"
        return f"{serve(handler).url}/{stage}"

    start.silent = silent
    with socket.create_server(("127.0.0.1", 0)) as unattended:
        yield start
    over.set()


@contextlib.contextmanager
def stopped(how, stream, ready):
    """Expect the block to be ended in this way, long before any timeout of its own."""

    def stop():
        eventually(lambda: ready() or over.is_set())
        if how != "timeout" and not over.wait(0.05):
            stream.close() if how == "close" else interrupt_main_thread()

    over = threading.Event()
    raised = {"ctrl-c": KeyboardInterrupt, "timeout": resumable.TotalTimeoutError}.get(how)
    before, started = signal.signal(signal.SIGINT, signal.default_int_handler), time.monotonic()
    try:
        with ThreadPoolExecutor() as threads, contextlib.ExitStack() as last:
            last.callback(over.set)
            threads.submit(stop)
            with pytest.raises(raised) if raised else contextlib.nullcontext():
                yield
    finally:
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - started < 8


@pytest.mark.parametrize("how", ["close", "ctrl-c", "timeout"])
@pytest.mark.parametrize("stage", ["handshake", "upload", "head", "body", "TLS body"])
def test_wait_for_a_server_that_ignores_a_hang_up_can_be_ended(deaf, stage, how):
    options = {"data": bytes(20_000_000)} if stage == "upload" else {}
    limit = 0.15 if how == "timeout" else 30
    stream = resumable.events(deaf(stage), total_timeout=limit, **options)
    with stopped(how, stream, deaf.silent.is_set):
        list(stream)


@pytest.mark.parametrize("how", ["close", "ctrl-c"])
def test_read_on_an_sdks_connection_can_be_ended(deaf, how):
    with httpx2.Client() as client:
        transport = HttpxTransport(httpx2, lambda request: client.send(request, stream=True))
        stream = resumable.events(deaf("body"), transport=transport, total_timeout=30)
        next(stream)
        with stopped(how, stream, lambda: True):
            next(stream, None)


def test_read_of_a_body_that_alone_holds_its_socket_can_be_ended(deaf, monkeypatch):
    """Under `Connection: close`, another client's connection lets go of the socket at once."""
    url = deaf("last-body")
    with monkeypatch.context() as patch:
        patch.setattr(socket.socket, "shutdown", lambda *given: None)  # It wakes nothing there.
        with requests.get(url, stream=True, timeout=5) as got:
            response = opened(got.raw, 200, got.headers, abort := Abort())
            response.read()
            abort.fire()
            with pytest.raises(resumable.TransportError) as caught:
                response.read()
    assert not caught.value.timed_out


def test_ctrl_c_ends_a_wait_for_a_batch(deaf):
    stream = resumable.events(deaf("body"), total_timeout=30)
    with stream, stopped("ctrl-c", stream, deaf.silent.is_set):
        list(stream.batches(wait=20))


def test_ctrl_c_ends_a_wait_that_the_server_asked_for(serve):
    stream = resumable.events(serve(script(status(503, "", {"Retry-After": "30"}))).url)
    with stopped("ctrl-c", stream, lambda: stream.recoveries):
        list(stream)


@pytest.mark.parametrize("limit", [{"progress_timeout": 0.1}, {"timeout": (5, 0.1)}])
def test_silence_is_a_failure_to_recover_from(deaf, limit):
    once = tenacity.Retrying(stop=tenacity.stop_after_attempt(1))
    with pytest.raises(resumable.RetriesExhaustedError) as caught:
        list(resumable.events(deaf("body"), retry=once, total_timeout=8, **limit))
    assert caught.value.__cause__.timed_out


def test_data_that_takes_many_slices_arrives_whole():
    data = os.urandom(4_000_000)
    here, there = socket.socketpair()
    with here, there, ThreadPoolExecutor() as threads:
        windows.make_wakeable(here)
        here.settimeout(20)
        sending = threads.submit(here.sendall, data)
        time.sleep(4 * windows.FIRST_SLICE)
        with there.makefile("rb") as file:
            assert file.read(len(data)) == data
        assert (sending.result(), here.gettimeout()) == (None, 20)


@pytest.mark.parametrize("error", [ssl.SSLWantReadError, ssl.SSLWantWriteError])
def test_slice_that_runs_out_inside_tls_is_no_failure(error):
    failures = [error()]

    class OutOfTime(socket.socket):
        def recv(self, size):
            if failures:
                raise failures.pop()
            return b"data"

    with OutOfTime() as sock:
        windows.make_wakeable(sock)
        assert sock.recv(4) == b"data"


@pytest.fixture
def scan(monkeypatch):
    """`scan(path)` keeps a file open for a moment, which only Windows itself would mind."""
    opened = {}

    def minding(action):
        def act(*paths, **options):
            if any(not opened[path].closed for path in map(str, paths) if path in opened):
                raise PermissionError(13, "Access is denied")
            return action(*paths, **options)

        return act

    def start(path):
        opened[str(path)] = file = path.open("rb")
        threading.Timer(0.05, file.close).start()

    if not WINDOWS:
        monkeypatch.setattr(os, "replace", minding(os.replace))
    return start


def test_reader_of_the_checkpoint_file_does_not_end_the_stream(scan, tmp_path):
    path, data = tmp_path / "position.json", []
    with FeedServer(4) as feed:
        for event in resumable.events(feed.url, checkpoint_file=path):
            data.append(event.data)
            if len(data) == 3:
                scan(path)
    assert data == feed.events


@pytest.mark.parametrize("name", ["file", "file.resumable.part"])
def test_reader_of_a_download_does_not_fail_it(scan, tmp_path, name):
    (target := tmp_path / "file").write_bytes(b"old")
    with FileServer(b"new") as server:
        resumable.download(server.url, target, progress=lambda *_: scan(tmp_path / name))
    assert (target.read_bytes(), os.listdir(tmp_path)) == (b"new", ["file"])


def test_access_that_stays_denied_is_raised(monkeypatch):
    def denied():
        raise PermissionError

    monkeypatch.setattr(windows, "BUSY_FILE_SECONDS", 0.02)
    with pytest.raises(PermissionError):
        windows.when_free(denied)


def test_lock_that_changes_hands_has_one_holder_and_raises_nothing(tmp_path):
    holders = []

    def take_turns(name):
        for _ in range(40):
            while not (unlock := try_lock(tmp_path / "lock")):
                time.sleep(0)
            holders.append(name)
            time.sleep(0)
            assert holders == [name]
            holders.clear()
            unlock()

    with ThreadPoolExecutor() as threads:
        list(threads.map(take_turns, "abc"))


@pytest.mark.parametrize("output", ["-", os.devnull])
def test_null_device_is_no_terminal(output):
    with FileServer(b"bytes") as server:
        command = [sys.executable, "-m", "resumable", "download", server.url, "-o", output]
        assert subprocess.run(command, stdout=subprocess.DEVNULL).returncode == 0


@pytest.mark.parametrize(
    "name",
    ["notes.txt:hidden", "nul.txt", "nul .txt", "COM1", "com¹", "CONOUT$", "what%3F", "end."],
)
def test_name_that_windows_would_misread_is_not_taken_from_a_url(name, capsys):
    assert main(["download", f"http://127.0.0.1:1/{name}"]) == 2
    assert "usable name" in capsys.readouterr().err


def test_name_that_only_begins_like_a_device_is_usable():
    assert not any(map(windows.is_reserved, ["console.log", "null", "com10.txt", "a b.tar.gz"]))


def test_gateway_does_not_share_a_port(capsys):
    with socket.socket() as other:
        other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        other.bind(("127.0.0.1", 0))
        other.listen()
        port = str(other.getsockname()[1])
        assert main(["gateway", "--upstream", "http://127.0.0.1:1", "--port", port]) == 2
    assert "already in use" in capsys.readouterr().err


def test_ctrl_c_just_as_a_wait_ends_is_still_ctrl_c(monkeypatch):
    def interrupted(state):
        raise KeyboardInterrupt

    event = threading.Event()
    monkeypatch.setattr(event._cond, "_acquire_restore", interrupted)
    with pytest.raises(KeyboardInterrupt):
        windows.wait(event, 0.001)
