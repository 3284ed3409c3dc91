"""Real change feeds into SQLite, through cuts, a restart of the server and kills of the reader."""

import itertools
import json
import random
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import resumable
from resumable.cli import main
from resumable.testing import Cut, End, FlakyProxy, Reset
from tests.real.support import feed_servers

ROOT = Path(__file__).parents[2]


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
