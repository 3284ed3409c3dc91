"""What one process leaves for the next, and two at once."""

import errno
import functools
import hashlib
import itertools
import json
import os
import random
import shutil
import signal
import socket
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import resumable
from resumable import CheckpointError, TotalTimeoutError
from resumable._files import lock
from resumable.testing import FileServer
from tests.files.support import (
    NEW,
    NEW_TAG,
    OLD,
    THIRD,
    Canned,
    in_turn,
    names,
    no_wait,
    ranged,
    ranges_asked,
    whole,
)
from tests.platforms import WINDOWS, needs_fork, not_on_windows

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")

DIGEST = hashlib.sha256(OLD).hexdigest()
GOES_ON = f"bytes={THIRD - 1024}-"
PACKAGE = str(Path(resumable.__file__).parent / "_files")


def interrupt(url, target, at=THIRD, **options):
    """Leave a partial file, as Ctrl-C would."""

    def stop(done, total):
        if done >= at:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        resumable.download(url, target, progress=stop, retry=no_wait(), **options)


def fork(work):
    if pid := os.fork():
        return pid
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def wait(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def traced(work, on_line):
    """Run `work`, and call `on_line` before each line of the package that it executes."""

    def trace(frame, event, argument):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event == "line":
            on_line()
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(earlier)


@needs_fork
def test_sigkill_at_fifty_points_ends_with_the_right_file(serve, tmp_path):
    def handler(exchange):
        """Slices of two versions of a file. The first is replaced once it has been cut."""
        tag = exchange.request.headers.get("If-Range")
        if tag is None and exchange.request.headers.get("Run") == "first":
            return whole(cut=THIRD)(exchange)
        if tag == '"old"':
            return whole(NEW, NEW_TAG, cut=THIRD)(exchange)
        return ranged(NEW, NEW_TAG, most=THIRD)(exchange)

    server = serve(handler)
    client = resumable.Client(transport=resumable.Urllib3Transport(), retry=no_wait())

    def first_run(target):
        return lambda: client.download(server.url, target, headers={"Run": "first"})

    first_run(tmp_path / "whole")()  # The lines that import the package run only once.
    lines = itertools.count()
    traced(first_run(tmp_path / "whole"), lambda: next(lines))
    points = random.Random(4).sample(range(next(lines)), 50)
    killed = resumed = 0
    for point in points:
        target = tmp_path / str(point) / "file"
        target.parent.mkdir()
        target.write_bytes(b"yesterday's")

        def die(count=itertools.count(), point=point):  # noqa: B008
            if next(count) == point:
                os.kill(os.getpid(), signal.SIGKILL)

        status = wait(fork(lambda target=target, die=die: traced(first_run(target), die)))
        assert status in (0, -signal.SIGKILL)
        killed += status != 0
        assert target.read_bytes() in (b"yesterday's", NEW)
        client.download(server.url, target, headers={"Run": str(point)})
        assert (target.read_bytes(), names(target.parent)) == (NEW, ["file"])
        rerun = next(r for r in server.requests if r.headers["Run"] == str(point))
        resumed += rerun.headers.get("If-Range") == '"new"'
    assert killed >= 45
    assert resumed >= 10


@needs_fork
def test_processes_with_one_target_take_turns(serve, target):
    server = serve(lambda e: whole((OLD, NEW)[e.number % 2], {}, framing="chunked")(e))
    resumable.download(server.url, target)

    def work():
        for _ in range(3):
            assert resumable.download(server.url, target).read_bytes() in (OLD, NEW)

    assert [wait(pid) for pid in [fork(work) for _ in range(4)]] == [0] * 4
    assert names(target.parent) == ["file.bin"]


@pytest.fixture(params=["does nothing", "is not supported", "reaches one host"])
def weak_lock(request, monkeypatch):
    """Each download meets no resistance, as on some network mounts."""
    if WINDOWS:
        pytest.skip("Windows enforces its locks, on network shares too")

    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    if request.param == "reaches one host":
        hosts = itertools.count()
        monkeypatch.setattr(socket, "gethostname", lambda: f"host-{next(hosts)}")
        monkeypatch.setattr(lock, "_is_local", lambda directory: False)
        wait_for = lock._wait_for

        def on_a_file_of_its_own(path, deadline):
            path.unlink(missing_ok=True)
            return wait_for(path, deadline)

        monkeypatch.setattr(lock, "_wait_for", on_a_file_of_its_own)
    else:
        stub = unsupported if request.param == "is not supported" else lambda *arguments: None
        monkeypatch.setattr("fcntl.flock", stub)


@pytest.mark.parametrize("rival", ["finishes", "is interrupted", "has another file"])
@pytest.mark.parametrize("digest", [DIGEST, None], ids=["digest", "no digest"])
def test_rival_writer_cannot_corrupt_the_file(rival, digest, weak_lock, serve, target):
    url, other = serve(ranged(cut=THIRD)).url, serve(ranged(NEW, NEW_TAG, cut=THIRD)).url
    published = []

    def meddle(done, total):
        if done != THIRD or published:
            return
        if rival == "is interrupted":
            interrupt(url, target, at=2 * THIRD)
            published.append(None)
        else:
            source = url if rival == "finishes" else other
            published.append(resumable.download(source, target, retry=no_wait()).open("rb"))

    resumable.download(url, target, sha256=digest, progress=meddle, retry=no_wait())
    assert target.read_bytes() == OLD
    if rival != "is interrupted":
        with published[0] as file:
            assert file.read() == (OLD if rival == "finishes" else NEW)
        assert names(target.parent) == ["file.bin"]


def test_rival_that_finishes_last_leaves_the_published_file_alone(weak_lock, serve, target):
    url = serve(ranged(cut=THIRD)).url
    joined, published = threading.Event(), threading.Event()

    def wait_for_the_first(done, total):
        joined.set()
        published.wait(10)

    def start_rival(done, total):
        if done == THIRD and not joined.is_set():
            rivals.append(pool.submit(download, progress=wait_for_the_first))
            joined.wait(10)

    download = functools.partial(resumable.download, url, target, sha256=DIGEST, retry=no_wait())
    rivals = []
    with ThreadPoolExecutor() as pool, download(progress=start_rival).open("rb") as first:
        published.set()
        assert rivals[0].result().read_bytes() == first.read() == OLD
    assert names(target.parent) == ["file.bin"]


@not_on_windows("Windows cannot remove a lock file that is held")
def test_removing_the_lock_file_does_not_let_a_rival_write_to_our_file(serve, target):
    # With no validator and another digest, the rival adds the bytes of another file.
    mixed = OLD[:THIRD] + NEW[THIRD:]
    contents = [OLD]
    url = serve(lambda e: ranged(contents[0], {}, cut=THIRD)(e)).url
    adopted, published = threading.Event(), threading.Event()

    def rival_waits(done, total):
        adopted.set()
        assert published.wait(10)

    def meddle(done, total):
        if done == THIRD and not adopted.is_set():
            Path(f"{target}.resumable.lock").unlink()
            contents[0] = mixed
            digest = hashlib.sha256(mixed).hexdigest()
            rivals.append(pool.submit(download, sha256=digest, progress=rival_waits))
            assert adopted.wait(10)
            contents[0] = OLD

    download, rivals = functools.partial(resumable.download, url, target, retry=no_wait()), []
    with ThreadPoolExecutor() as pool, download(sha256=DIGEST, progress=meddle).open("rb") as ours:
        contents[0] = mixed
        published.set()
        assert rivals[0].result().read_bytes() == mixed
        assert ours.read() == OLD


def test_rerun_goes_on_where_the_lock_is_weak(weak_lock, serve, target):
    server = serve(in_turn(whole(cut=THIRD), ranged()))
    interrupt(server.url, target)
    assert resumable.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    assert (ranges_asked(server), names(target.parent)) == ([None, GOES_ON], ["file.bin"])


def test_no_room_for_a_copy_loses_nothing(weak_lock, serve, target, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    server = serve(in_turn(whole(cut=THIRD), ranged()))
    interrupt(server.url, target)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(resumable.DownloadError, match=r"disk is full.*That was kept"):
            resumable.download(server.url, target)
    assert resumable.download(server.url, target).read_bytes() == OLD
    assert (ranges_asked(server), names(target.parent)) == ([None, GOES_ON], ["file.bin"])


@pytest.mark.skipif(WINDOWS or not os.access("/dev/shm", os.W_OK), reason="needs a tmpfs")
def test_new_container_copies_nothing_on_a_local_file_system(serve, monkeypatch):
    url = serve(in_turn(whole(cut=THIRD), ranged())).url
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        interrupt(url, target := Path(folder, "file"))
        monkeypatch.setattr(socket, "gethostname", lambda: "another-pod")
        with open(f"{target}.resumable.part", "rb") as partial:
            resumable.download(url, target)
            assert partial.read() == OLD


def test_small_file_has_a_record_only_once_it_is_cut(serve, target, monkeypatch):
    monkeypatch.setattr(lock, "_is_local", lambda directory: True)
    record, seen = Path(f"{target}.resumable.json"), []

    def look(*_):
        seen.append(record.exists())

    resumable.download(serve(whole()).url, target, progress=look)
    assert set(seen) == {False}
    url, seen = serve(in_turn(whole(cut=THIRD), ranged())).url, []
    resumable.download(url, target, on_recovery=look, retry=no_wait())
    assert (seen, names(target.parent)) == ([True], ["file.bin"])


@needs_fork
def test_forked_child_does_not_hold_the_lock_of_a_parent_that_died(serve, target):
    url, (reader, writer) = serve(whole()).url, os.pipe()

    def child():
        os.close(writer)
        os.read(reader, 1)

    def die_leaving_a_child(done, total):
        fork(child)
        os._exit(0)

    try:
        assert (
            wait(fork(lambda: resumable.download(url, target, progress=die_leaving_a_child))) == 0
        )
        assert resumable.download(url, target, total_timeout=5).read_bytes() == OLD
    finally:
        os.close(reader)
        os.close(writer)


def test_file_that_cannot_be_renamed_is_kept_where_the_lock_works(serve, target):
    test_file_that_cannot_be_renamed_is_kept_for_a_rerun(None, serve, target)


def test_file_that_cannot_be_renamed_is_kept_for_a_rerun(weak_lock, serve, target):
    server = serve(ranged())
    with pytest.raises(resumable.DownloadError, match="30,000 bytes are kept"):
        resumable.download(server.url, target, progress=lambda *_: target.mkdir(exist_ok=True))
    target.rmdir()
    assert resumable.download(server.url, target).read_bytes() == OLD
    assert ranges_asked(server) == [None, f"bytes={len(OLD) - 1024}-"]


def test_mount_whose_files_keep_no_number_is_left_with_only_the_file(serve, target, monkeypatch):
    looks = itertools.count()

    def never_the_same(*statuses):
        assert next(looks) < 1000
        return False

    monkeypatch.setattr("os.path.samestat", never_the_same)
    interrupt(serve(whole()).url, target, at=0)
    assert names(target.parent) == []
    assert resumable.download(serve(whole()).url, target).read_bytes() == OLD
    assert names(target.parent) == ["file.bin"]


def test_rerun_copies_nothing_where_the_lock_works(serve, target):
    url = serve(in_turn(whole(cut=THIRD), ranged())).url
    interrupt(url, target)
    partial = os.stat(f"{target}.resumable.part")
    assert resumable.download(url, target).read_bytes() == OLD
    assert os.path.samestat(partial, target.stat())


def test_partial_file_from_another_host_goes_on_in_a_copy(serve, target):
    server = serve(in_turn(whole(cut=THIRD), ranged()))
    interrupt(server.url, target)
    record = Path(f"{target}.resumable.json")
    record.write_text(json.dumps(json.loads(record.read_text()) | {"lock": "elsewhere"}))
    assert resumable.download(server.url, target).read_bytes() == OLD
    assert (ranges_asked(server), names(target.parent)) == ([None, GOES_ON], ["file.bin"])


@pytest.mark.skipif(sys.platform != "linux", reason="Only there can a disk prove to be local.")
def test_partial_file_that_this_host_left_needs_no_copy(serve, target, monkeypatch):
    server = serve(in_turn(whole(cut=THIRD), ranged()))
    with monkeypatch.context() as patch:
        patch.setattr(lock, "_is_local", lambda directory: False)  # As 0.2.0 did on an overlay.
        interrupt(server.url, target)
    with open(f"{target}.resumable.part", "rb") as earlier:
        assert resumable.download(server.url, target).read_bytes() == OLD
        assert earlier.read() == OLD


def test_download_that_waited_for_the_same_digest_sends_no_request(serve, target, monkeypatch):
    server = serve(whole())
    held = lock._wait_for

    def after_another_download(*arguments):
        target.write_bytes(OLD)
        return held(*arguments)

    monkeypatch.setattr(lock, "_wait_for", after_another_download)
    resumable.download(server.url, target, sha256=DIGEST)
    assert (server.requests, names(target.parent)) == ([], ["file.bin"])


def test_wait_for_another_download_counts_towards_total_timeout(serve, target):
    started, release = threading.Event(), threading.Event()
    url = serve(whole()).url

    def hold(done, total):
        started.set()
        release.wait()

    holder = threading.Thread(target=lambda: resumable.download(url, target, progress=hold))
    holder.start()
    started.wait()
    try:
        with pytest.raises(TotalTimeoutError, match="Another download held"):
            resumable.download(url, target, total_timeout=0.01)
    finally:
        release.set()
        holder.join()
    assert target.read_bytes() == OLD


@pytest.mark.parametrize(
    "query",
    [
        "X-Amz-Credential=AKIA{0}&X-Amz-Date={0}&X-Amz-Signature={0}",
        "Expires={0}&Policy={0}&Signature={0}&Key-Pair-Id={0}",
        "sv=2024&se={0}&st={0}&sp=r&sig={0}",
        "token={0}",
    ],
)
def test_new_signature_still_resumes_and_none_is_stored(query, serve, target):
    server = serve(in_turn(whole(cut=THIRD), ranged()))
    url = f"{server.url}/file?v=1&{query}"
    interrupt(url.format("secret-1"), target, headers={"Authorization": "Bearer secret-2"})
    record = Path(f"{target}.resumable.json")
    assert "secret" not in record.read_text()
    assert WINDOWS or record.stat().st_mode & 0o77 == 0
    assert resumable.download(url.format("secret-3"), target).read_bytes() == OLD
    assert ranges_asked(server) == [None, GOES_ON]


@pytest.mark.parametrize(
    ("first", "second"), [("/a", "/b"), ("?id=1", "?id=2"), ("?key=a", "?key=b")]
)
def test_partial_file_of_another_url_is_not_joined(first, second, serve, target):
    server = serve(in_turn(whole(cut=THIRD), ranged(NEW)))  # ETags differ only within one URL.
    interrupt(server.url + first, target)
    assert resumable.download(server.url + second, target).read_bytes() == NEW


def test_run_with_a_mistyped_url_leaves_the_partial_file_alone(serve, target):
    server = serve(in_turn(whole(cut=THIRD), lambda exchange: exchange.respond(404), ranged()))
    interrupt(f"{server.url}/model", target)
    with pytest.raises(resumable.HTTPStatusError):
        resumable.download(f"{server.url}/modle", target)
    assert resumable.download(f"{server.url}/model", target).read_bytes() == OLD
    assert ranges_asked(server) == [None, None, GOES_ON]


def test_file_that_changed_between_runs_starts_over(target):
    with FileServer(OLD) as server:
        interrupt(server.url, target, at=1)
        server.replace(NEW)
        assert resumable.download(server.url, target).read_bytes() == NEW


def test_whole_partial_file_is_confirmed_not_fetched_again(serve, target):
    server = serve(ranged())
    interrupt(server.url, target, at=len(OLD))
    assert resumable.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    assert ranges_asked(server) == [None, f"bytes={len(OLD) - 1024}-"]


def test_join_that_only_a_digest_would_judge_is_not_trusted_without_it(serve, target):
    server = serve(in_turn(whole(NEW, cut=THIRD), ranged(OLD, {}, cut=THIRD), ranged()))
    interrupt(server.url, target, at=2 * THIRD, sha256=DIGEST)
    assert resumable.download(server.url, target).read_bytes() == OLD


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("json", lambda data: b""),
        ("json", lambda data: data[:-9]),
        ("json", lambda data: b"[]"),
        ("json", lambda data: data.replace(b"old", b"a\\r\\nb")),
        ("json", lambda data: data.replace(b"30000", b'"many"')),
        ("part", lambda data: data[:-9] + bytes(9)),
        ("part", lambda data: data * 4),
    ],
)
def test_damaged_leftovers_start_over(suffix, damage, serve, target):
    server = serve(in_turn(whole(cut=THIRD), ranged()))
    interrupt(server.url, target)
    path = Path(f"{target}.resumable.{suffix}")
    path.write_bytes(damage(path.read_bytes()))
    assert resumable.download(server.url, target, retry=no_wait()).read_bytes() == OLD


def test_stored_format_1_still_resumes(target):
    shutil.copy(Path(__file__).parent / "samples/partial-1.json", f"{target}.resumable.json")
    Path(f"{target}.resumable.part").write_bytes(b"hello")
    transport = Canned()
    resumable.download("http://127.0.0.1/greeting?lang=en", target, transport=transport)
    assert (transport.asked["If-Range"], target.read_bytes()) == ('"v1"', b"hello, world")


def test_newer_format_is_an_error_and_is_kept(serve, target):
    record, data = Path(f"{target}.resumable.json"), Path(f"{target}.resumable.part")
    record.write_text(json.dumps({"version": 3}))
    data.write_bytes(b"hello")
    with pytest.raises(CheckpointError, match=r"format 3.*Upgrade"):
        resumable.download(serve(whole()).url, target)
    assert (data.read_bytes(), record.exists()) == (b"hello", True)
