"""Real change feeds into SQLite, through cuts, a restart of the server and kills of the reader."""

import itertools
import json
import os
import random
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import islice
from pathlib import Path

import pytest
import tenacity

import resumable
from resumable.cli import main
from resumable.testing import Cut, End, FlakyProxy, Reset
from tests.real.support import feed_servers

ROOT = Path(__file__).parents[2]
QUICKLY = {"retry": tenacity.Retrying(wait=tenacity.wait_fixed(0.1)), "total_timeout": 120}


@pytest.fixture(scope="module", params=feed_servers.SERVERS)
def server(request):
    with feed_servers.running(feed_servers.SERVERS[request.param]) as server:
        server.name = request.param
        yield server


class Reader:
    """A process that can be killed, and its database."""

    def __init__(self, server, url, database, *file):
        self.database, self.process = database, None
        self.command = [sys.executable, "-m", "tests.real.support.feed_reader", server.name, url]
        self.command += [json.dumps(server.watch), str(database), *map(str, file)]
        with closing(sqlite3.connect(database)) as db:
            db.executescript(
                "create table rows (name); create table position (id unique, checkpoint)"
            )

    def start(self):
        self.process = subprocess.Popen(self.command, cwd=ROOT, stdout=subprocess.PIPE)
        assert self.process.stdout.readline() == b"open\n"

    def close(self):
        if self.process:
            alive = self.process.poll() is None
            self.process.kill()
            self.process.communicate()
            self.process = None
            assert alive

    def rows(self):
        with closing(sqlite3.connect(self.database, timeout=60)) as db:
            return [name for (name,) in db.execute("select name from rows order by rowid")]

    def wait_for(self, names):
        deadline = time.monotonic() + 120
        while not set(names) <= set(self.rows()):
            assert self.process.poll() is None and time.monotonic() < deadline
            time.sleep(0.1)


def faults(dice):
    """Most come within a few events. Some let a page of a listing or a backlog through."""
    for n in itertools.count():
        size = dice.randint(0, 2500) if n % 4 else dice.randint(2500, 90_000)
        yield dice.choice([Cut, End, Reset])(body_bytes=size)


def test_rows_equal_what_was_written(server, tmp_path):
    dice, written = random.Random(1), []

    def write(count):
        for _ in range(count):
            server.write(name := f"n{len(written):04}")
            written.append(name)
            time.sleep(0.01)

    if server.name == "kubernetes":  # It starts with a listing, here of three pages.
        write(230)
    with ExitStack() as stack:
        readers, proxies = [], []
        for file in ([], [tmp_path / "position.json"]):
            options = {"upstream_tls": server.tls, "max_faults": 40}
            proxy = stack.enter_context(
                FlakyProxy(server.url + server.path, faults(dice), **options)
            )
            reader = Reader(server, proxy.url, tmp_path / f"{len(file)}.db", *file)
            stack.callback(reader.close)
            reader.start()
            readers.append(reader)
            proxies.append(proxy)
        writer = stack.enter_context(ThreadPoolExecutor(1))
        for turn in range(4):
            writing = writer.submit(write, 100)
            for reader in readers:
                time.sleep(dice.random() / 2)
                reader.close()
                reader.start()
            writing.result()
            if turn == 1:
                server.restart()
        for reader in readers:
            reader.wait_for(written)
    exact, by_file = (reader.rows() for reader in readers)
    # CouchDB has no order across its shards, nor ntfy between a backlog and new messages.
    order = sorted if server.name in ("couchdb", "ntfy") else list
    assert order(exact) == written
    assert order(dict.fromkeys(by_file)) == written
    print(f"{len(exact)} rows, {len(by_file) - len(exact)} repeated under checkpoint_file")
    print(f"{[len(proxy.faults) for proxy in proxies]} cuts")
    assert all(proxy.faults for proxy in proxies)


def test_check_says_that_it_resumes(server, capsys):
    backlog = {"couchdb": "/demo/_changes?feed=continuous", "ntfy": "/demo/json?since=all"}
    for n in range(8):
        server.write(f"check-{n}")
    arguments = [f"-H{name}: {value}" for name, value in (server.headers or {}).items()]
    if server.name == "etcd":
        watch = server.watch["json"]["create_request"] | {"start_revision": 1}
        arguments += ["--json", json.dumps({"create_request": watch})]
    url = server.url + backlog.get(server.name, server.path)
    with FlakyProxy(url, upstream_tls=server.tls) as proxy:
        status = main(["check", proxy.url, "--wait", "2", *arguments])
    assert status == 0, capsys.readouterr().out


def test_expiry_is_an_error_on_every_rerun(server, tmp_path):
    if server.name == "ntfy":
        server.keeps = "5s"
        server.restart()
    options = {**server.watch, "checkpoint_file": tmp_path / "position.json", "total_timeout": 60}
    with FlakyProxy(server.url + server.path, upstream_tls=server.tls) as proxy:
        with resumable.events(proxy.url, **options).open() as stream:
            server.write("seen")
            for event in stream:
                if server.names(event.json()) == ["seen"]:
                    stream.close()
        server.expire()
        stored = options["checkpoint_file"].read_text()
        for _ in range(3):
            with pytest.raises(resumable.ExpiredError):
                next(resumable.events(proxy.url, **options))
        assert options["checkpoint_file"].read_text() == stored


def first_names(server, count, url, **options):
    """The names in a feed's first changes. Fewer would leave it waiting until its time is up."""
    with resumable.events(url, **QUICKLY, **options) as stream:
        names = (name for event in stream for name in server.names(event.json()))
        return list(islice(names, count))


def test_nomad_is_exact_through_cuts_and_says_when_its_buffer_has_moved_on(tmp_path):
    jobs, dice = [f"job-{n}" for n in range(30)], random.Random(2)
    cuts = [dice.choice([Cut, End, Reset])(body_bytes=dice.randint(0, 9000)) for _ in range(20)]
    with feed_servers.running(feed_servers.Nomad) as nomad, ThreadPoolExecutor(1) as writer:
        options = {"feed": nomad.feed, "checkpoint_file": tmp_path / "position.json"}
        with FlakyProxy(nomad.url + nomad.path, cuts) as proxy:
            writing = writer.submit(lambda: [nomad.write(job) for job in jobs])
            assert first_names(nomad, 30, proxy.url, **options) == jobs
            writing.result()
            assert len(proxy.faults) >= 10
            nomad.restart()
            nomad.write("later")
            assert first_names(nomad, 2, proxy.url, **options) == [jobs[-1], "later"]
            for n in range(60):
                nomad.write(f"lost-{n}")
            for _ in range(2):
                with pytest.raises(resumable.ExpiredError):
                    first_names(nomad, 1, proxy.url, **options)


@pytest.fixture(scope="module")
def langgraph():
    with feed_servers.running(feed_servers.LangGraph) as server:
        yield server


def count_to_100(url, script, fail=False, on_fault=None, **fields):
    """The numbers that a run gave, and its error."""
    body = {"assistant_id": "count", "input": {"to": 100, "fail": fail}, "stream_mode": "custom"}
    body, numbers = body | {"stream_resumable": True} | fields, []
    with FlakyProxy(f"{url}/runs/stream", script, streams_only=True, on_fault=on_fault) as proxy:
        stream = resumable.events(proxy.url, json=body, **QUICKLY)
        try:
            numbers.extend(event.json()["n"] for event in stream if event.event == "custom")
        except resumable.StreamError as error:
            return numbers, error
    assert stream.finished and (script or not stream.recoveries)
    assert [request.method for request in proxy.requests].count("POST") == 1
    return numbers, None


@pytest.mark.parametrize(
    "script",
    [
        [],
        [Cut(body_bytes=0), Cut(events=1), End(events=9), Reset(events=20), End(body_bytes=333)],
        [End(events=0), End(events=30), Cut(events=30), End(events=30)],
    ],
)
def test_langgraph_run_is_whole_and_ends(langgraph, script):
    numbers, error = count_to_100(langgraph.url + langgraph.new_thread(), script)
    assert (numbers, error) == (list(range(1, 101)), None)


@pytest.mark.parametrize("thread", [False, True])
def test_langgraph_run_that_keeps_no_events_ends_if_it_is_not_cut(langgraph, thread):
    url = langgraph.url + (langgraph.new_thread() if thread else "")
    assert count_to_100(url, [], stream_resumable=False) == (list(range(1, 101)), None)
    _, error = count_to_100(url, [Cut(events=5)], stream_resumable=False)
    assert type(error) is resumable.NotResumableError


@pytest.mark.parametrize("script", [[], [Cut(events=4)]])
def test_langgraph_run_that_fails_is_an_error_even_during_a_cut(langgraph, script):
    thread = langgraph.new_thread()

    def wait_for_the_failure(injection):
        while langgraph.call("GET", f"{thread}/runs")[0]["status"] != "error":
            time.sleep(0.1)

    numbers, error = count_to_100(langgraph.url + thread, script, True, wait_for_the_failure)
    assert (numbers, type(error)) == (list(range(1, 101)), resumable.ProviderError)


def test_langgraph_run_that_a_cut_cancels_is_an_error(langgraph):
    url = langgraph.url + langgraph.new_thread()
    numbers, error = count_to_100(url, [Cut(events=4)], on_disconnect="cancel")
    assert len(numbers) < 100 and "interrupted" in str(error)


def test_backlog_of_etcd_that_is_too_large_for_a_line_comes_whole():
    with feed_servers.running(feed_servers.Etcd) as etcd:
        keys, value = [f"n{n}" for n in range(1000)], feed_servers.encoded("v" * 60_000)
        puts = [{"key": feed_servers.encoded(f"k/{key}"), "value": value} for key in keys]
        for start in range(0, 1000, 10):
            requests = [{"request_put": put} for put in puts[start : start + 10]]
            etcd.call("POST", "/v3/kv/txn", json={"success": requests})
        body = {"create_request": etcd.watch["json"]["create_request"] | {"start_revision": 1}}
        with FlakyProxy(etcd.url + etcd.path, [Cut(body_bytes=9_000_000)] * 3) as proxy:
            assert first_names(etcd, 1000, proxy.url, json=body) == keys


def test_token_that_etcd_no_longer_takes_is_replaced():
    with feed_servers.running(feed_servers.Etcd) as etcd:
        root = {"name": "root", "password": feed_servers.SECRET}
        etcd.write("a")
        etcd.call("POST", "/v3/auth/user/add", json=root)
        etcd.call("POST", "/v3/auth/user/grant", json={"user": "root", "role": "root"})
        etcd.call("POST", "/v3/auth/enable", json={})
        tokens = [etcd.call("POST", "/v3/auth/authenticate", json=root)["token"] for _ in "ab"]
        tokens[1] = "gone" + tokens[1]
        body = {"create_request": etcd.watch["json"]["create_request"] | {"start_revision": 1}}
        options = {"json": body, "headers": lambda: {"Authorization": tokens.pop()}}
        assert (first_names(etcd, 1, etcd.url + etcd.path, **options), tokens) == (["a"], [])


def test_objects_of_kubernetes_that_are_too_large_for_one_page_all_come():
    with feed_servers.running(feed_servers.Kubernetes) as cluster:
        names = [f"n{n:02}" for n in range(70)]
        for name in names:
            large = {"metadata": {"name": name}, "data": {"text": "v" * 1_000_000}}
            cluster.call("POST", cluster.objects, json=large)
        with FlakyProxy(cluster.url + cluster.path, upstream_tls=cluster.tls) as proxy:
            assert first_names(cluster, 70, proxy.url, **cluster.watch) == names


def test_latest_of_ntfy_is_one_message_after_a_cut():
    with feed_servers.running(feed_servers.Ntfy) as ntfy:
        for n in range(5):
            ntfy.write(f"old-{n}")
        time.sleep(1.1)
        for form in ("json", "sse"):
            with FlakyProxy(f"{ntfy.url}/demo/{form}?since=latest", [Cut(events=1)]) as proxy:
                assert first_names(ntfy, 1, proxy.url, feed="ntfy") == ["old-4"]


def test_gigabyte_of_lines_comes_once_through_cuts_and_kills(nginx, tmp_path):
    count, path = 5_000_000, nginx.www / "rows.jsonl"
    with path.open("w") as file:
        file.writelines(f'{{"n": {n:7}, "text": "{"x" * 173}"}}\n' for n in range(count))
    os.utime(path, (1e9, 1e9))
    path.chmod(0o644)
    assert path.stat().st_size == 10**9
    database, cuts = tmp_path / "rows.db", [Cut(body_bytes=10**7)]
    with (
        FlakyProxy(f"{nginx.url}/files/rows.jsonl", cuts, repeat=True) as proxy,
        closing(sqlite3.connect(database, timeout=60)) as db,
    ):
        db.execute("create table batches (first, size, checkpoint)")
        command = [sys.executable, "-m", "tests.real.support.export_reader", proxy.url, database]
        for killed_at in (33, 66):
            with subprocess.Popen(command, cwd=ROOT) as process:
                while len(proxy.faults) < killed_at:
                    assert process.poll() is None
                    time.sleep(0.05)
                process.kill()
        subprocess.run(command, cwd=ROOT, check=True)
        batches = db.execute("select first, size from batches order by rowid").fetchall()
    path.unlink()
    starts = itertools.accumulate((size for _, size in batches), initial=0)
    assert [*(first for first, _ in batches), count] == list(starts)
    # Each response is counted in full, even one that its reader did not live to see the end of.
    offsets = [int(request.headers.get("Range", "bytes=0-")[6:-1]) for request in proxy.requests]
    fetched = sum(min(10**7, 10**9 - offset) for offset in offsets)
    print(f"{len(offsets)} requests fetched at most {fetched:,} bytes")
    assert fetched < 1.1e9
