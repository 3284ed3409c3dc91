"""A relay under a Celery worker that is killed, a task that is paused, and a Sentinel failover."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from celery import Celery
from redis import Redis, Sentinel

import resumable
from resumable.server import Incoming, Relay
from resumable.server.gateway._server import GatewayServer
from tests.real.support.process import place
from tests.real.support.redis_servers import redis, sentinel_for
from tests.server.support import ROOT, eventually, running

ROWS = [f"row {n}" for n in range(10)]


@contextmanager
def serving(relay, produce=None, stream_id=None):
    def app(environ, start):
        request = Incoming.from_environ(environ)
        return relay.respond(request, produce, owner=None, stream_id=stream_id)(environ, start)

    with closing(relay), GatewayServer(app, "127.0.0.1", 0, 100) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@pytest.fixture
def redis_url():
    with redis() as server:
        yield f"redis://127.0.0.1:{server.port}"


@pytest.fixture
def job(redis_url, tmp_path):
    """`job(task)` queues a task for a real worker, and gives the URL of its stream."""
    command = [sys.executable, "-m", "celery", "-A", "tests.real.support.celery_tasks", "worker"]
    command += ["--concurrency=2", "--without-gossip", "--without-mingle"]
    env = os.environ | {"REDIS_URL": redis_url, "PYTHONPATH": str(ROOT)}
    relay = Relay(redis_url, lease=5)
    with (
        place() as worker,
        running(command, env=env, cwd=worker.folder),
        serving(relay, stream_id="job") as url,
        Celery(broker=redis_url) as queue,
    ):
        assert relay.reserve("job", owner=None)
        yield lambda task: queue.send_task(task, [str(tmp_path)]) and url
        result = tmp_path / "result"
        assert eventually(lambda: result.exists() and result.read_text()) == "True"
        assert len((tmp_path / "runs").read_text().split()) == 2


def test_redelivery_after_a_killed_worker_finishes_the_stream(job, tmp_path):
    stream = resumable.events(job("hangs"))
    rows = [next(stream).data for _ in range(5)]
    os.kill(int((tmp_path / "runs").read_text()), signal.SIGKILL)
    try:
        rows += [event.data for event in stream]
    except resumable.ProviderError as error:  # Celery may be slow to notice the death.
        print("The reader was told of the loss, and resumes.")
        assert error.error["code"] == "lost"
        eventually((tmp_path / "result").exists, 60)
        again = resumable.events(stream.response.request.url, resume_from=error.checkpoint)
        rows += [event.data for event in again]
    assert rows == ROWS


def test_reader_of_a_failed_task_resumes_after_its_retry(job, tmp_path):
    url, rows = job("raises"), []
    with pytest.raises(resumable.ProviderError, match="failed") as caught:
        rows.extend(event.data for event in resumable.events(url))
    eventually((tmp_path / "result").exists)
    rows += [event.data for event in resumable.events(url, resume_from=caught.value.checkpoint)]
    assert rows == ROWS


PAUSED_TASK = """
import os, signal, sys, time
from resumable.server import Relay

def rows():
    yield "row 0"
    time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGSTOP)
    yield from ["late"] * 9

print(Relay(sys.argv[1], lease=1).publish("job", rows, owner=None))
"""


def test_task_that_was_paused_past_its_lease_cannot_touch_the_repaired_stream(tmp_path):
    store = f"sqlite:///{tmp_path}/streams.db"
    relay, pipes = Relay(store, lease=1), {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    relay.reserve("job", owner=None)
    command = [sys.executable, "-c", PAUSED_TASK, store]
    with (
        serving(relay, stream_id="job") as url,
        running(command, subprocess.Popen.kill, **pipes) as task,
    ):
        with pytest.raises(resumable.ProviderError, match="has gone"):
            list(resumable.events(url))
        assert relay.publish("job", ROWS, owner=None)
        task.send_signal(signal.SIGCONT)
        out, err = task.communicate(timeout=20)
        assert out == b"" and b"The stream was lost" in err
        assert [event.data for event in resumable.events(url)] == ROWS


@pytest.mark.parametrize("replica_lags", [False, True])
def test_sentinel_failover_gives_the_whole_stream_or_a_typed_error(replica_lags):
    expected, failed_over = [str(n) for n in range(400)], threading.Event()

    def produce():
        for text in expected:
            time.sleep(0.01)
            yield text
        failed_over.wait(60)

    def read(url, got):
        try:
            got.extend(event.data for event in resumable.events(url))
        except resumable.StreamError as error:
            return error
        return None

    with (
        redis() as primary,
        redis(f"replicaof 127.0.0.1 {primary.port}") as replica,
        Redis("127.0.0.1", primary.port) as direct,
    ):
        assert direct.set("in step", 1) and direct.wait(1, 20_000) == 1
        with sentinel_for(primary, "streams") as sentinel:
            watcher = Sentinel([("127.0.0.1", sentinel.port)], socket_timeout=1)
            eventually(lambda: watcher.discover_slaves("streams"))
            relay = Relay(watcher.master_for("streams", socket_timeout=1, protocol=3), lease=20)
            with serving(relay, produce) as url, ThreadPoolExecutor(10) as pool:
                streams = [[] for _ in range(10)]
                readers = [pool.submit(read, url, got) for got in streams]
                eventually(lambda: all(len(got) > 20 for got in streams))
                if replica_lags:  # What the primary takes from now on is lost with it.
                    direct.execute_command("ACL", "SETUSER", "default", "-psync", "-sync")
                    direct.client_kill_filter(_type="slave")
                    before = len(streams[0])
                    eventually(lambda: len(streams[0]) > before + 100)
                primary.process.kill()
                with Redis("127.0.0.1", replica.port) as promoted:
                    eventually(lambda: promoted.role()[0] == b"master", 60)
                failed_over.set()
                errors = [reader.result(90) for reader in readers]
    for got, error in zip(streams, errors, strict=True):
        assert got == (expected[: len(got)] if error else expected)
    assert errors.count(None) == (0 if replica_lags else 10)
