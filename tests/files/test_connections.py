"""A download over several connections, with its sizes and times scaled down."""

import contextlib
import errno
import hashlib
import json
import math
import os
import random
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import resumable
from resumable._files import download, lane, lock, partial, ramp, team
from resumable._files.byte_range import Edition
from resumable._files.ramp import Ramp
from resumable._files.spans import gaps, with_span
from resumable.testing._file_server import _span
from resumable.wire.messages import Request
from tests.files.support import Canned, in_turn, names, no_wait, ranged, ranges_asked
from tests.platforms import not_on_windows

SIZE, PIECE = 400_000, 8000
OLD, NEW = (random.Random(seed).randbytes(SIZE) for seed in (1, 2))
DIGEST = hashlib.sha256(OLD).hexdigest()
UNTIL_IT_HAS_HOLES = """
import json, pathlib, sys, time
import pytest, resumable
from tests.files.test_connections import scale_down

def wait_to_be_killed(done, total):
    record = pathlib.Path(f"{sys.argv[2]}.resumable.json")
    if len(json.loads(record.read_text()).get("held", ())) > 1:
        print(flush=True)
        time.sleep(60)

scale_down(pytest.MonkeyPatch())
resumable.download(*sys.argv[1:], progress=wait_to_be_killed)
"""


@pytest.fixture(autouse=True)
def scaled_down(monkeypatch):
    scale_down(monkeypatch)


def scale_down(monkeypatch):
    for module, values in {
        download: {"WORTH_SHARING": SIZE // 4, "TICK": 0.002, "SYNC_SECONDS": 0.02},
        lane: {"RATE_SECONDS": 0.06, "SETTLED_SECONDS": 0.03},
        partial: {"SMALL": PIECE},
        ramp: {"TRIAL_SECONDS": 0.005, "WORTHWHILE": -1, "BUSY": 99},
        team: {"MIN_SAVING": -1, "MIN_RANGE": 2 * PIECE},
    }.items():
        for name, value in values.items():
            monkeypatch.setattr(module, name, value)


def paced(content=OLD, tag='"old"', *, cut=SIZE, then="cut", pause=0.003, ranges=True):
    """A handler with bounded ranges, that sends a piece at a time, and at most `cut` bytes."""

    def handler(exchange):
        asked, headers = exchange.request.headers, {"ETag": tag}
        fresh = ranges and asked.get("If-Range", tag) == tag
        if span := fresh and _span(asked.get("Range", ""), len(content)):
            headers["Content-Range"] = f"bytes {span[0]}-{span[-1]}/{len(content)}"
        body = content[span.start : span.stop] if span else content
        exchange.start(206 if span else 200, headers, "application/octet-stream", len(body))
        for start in range(0, min(cut, len(body)), PIECE):
            exchange.send(body[start : start + PIECE])
            exchange.pause(pause)
        if cut < len(body):
            getattr(exchange, then)()

    return handler


def stalls(*content, after=PIECE):
    """A first response that only another connection can make up for."""
    return paced(*content, cut=after, then="stall")


def leave_holes(url, target, **options):
    def stop(done, total):
        record = json.loads(Path(f"{target}.resumable.json").read_text())
        if len(record.get("held", ())) > 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        resumable.download(url, target, progress=stop, **options)
    return json.loads(Path(f"{target}.resumable.json").read_text())["held"]


def test_bytes_go_to_the_disk_while_one_busy_connection_reads_on(
    serve, client, target, monkeypatch
):
    """The server holds the end of the file back until the first flush."""
    flushed = threading.Event()
    monkeypatch.setattr(download, "FLUSH_BYTES", PIECE)
    monkeypatch.setattr(ramp, "BUSY", 0)
    monkeypatch.setattr(os, "fsync", lambda file: flushed.set())

    def handler(exchange):
        exchange.start(200, {"ETag": '"old"'}, "application/octet-stream", SIZE)
        for start in range(0, SIZE, PIECE):
            exchange.send(OLD[start : start + PIECE])
            exchange.pause(0 if flushed.is_set() else 0.02)
            if start + 2 * PIECE == SIZE:
                early.append(flushed.wait(5))

    early = []
    assert (client.download(serve(handler).url, target).read_bytes(), early) == (OLD, [True])


def test_ranges_make_up_the_file_through_cuts(serve, client, target):
    server, threads, counts = serve(paced(cut=3 * PIECE)), set(), []

    def noting(result):
        return lambda *_: threads.add(threading.current_thread()) or result

    def progress(done, total):
        counts.append(done)
        threads.add(threading.current_thread())

    client.download(
        noting(server.url), target, headers=noting({}), on_recovery=noting(0), progress=progress
    )
    assert (target.read_bytes(), names(target.parent)) == (OLD, ["file.bin"])
    assert any(asked and not asked.endswith("-") for asked in ranges_asked(server))
    assert (counts == sorted(counts), counts[-1]) == (True, SIZE)
    assert threads == {threading.current_thread()}
    assert not [t for t in threading.enumerate() if t.name == "resumable-range"]


@pytest.mark.parametrize(
    ("handler", "options"),
    [
        (paced(), {"connections": 1}),
        (paced(tag=None), {}),
        (paced(OLD[: SIZE // 5]), {}),
        (paced(), {"json": {}, "strategy": resumable.ByteRange()}),
    ],
    ids=["asked for", "no validator", "small", "POST"],
)
def test_one_connection(handler, options, serve, target):
    server = serve(handler)
    assert OLD.startswith(resumable.download(server.url, target, **options).read_bytes())
    assert len(server.requests) == 1


@pytest.mark.parametrize("tag", ['"old"', None], ids=["validator", "digest alone"])
def test_idle_connection_takes_over_from_a_stalled_one(tag, serve, target):
    server = serve(in_turn(stalls(OLD, tag), paced(OLD, tag)))
    assert resumable.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    assert ranges_asked(server).count(None) == 1


@pytest.mark.parametrize(
    "refusal",
    [
        lambda exchange: exchange.respond(403),
        lambda exchange: exchange.respond(429, "", {"Retry-After": "999"}),
        lambda exchange: exchange.respond(416),
        lambda exchange: exchange.respond(200, "This link has been used."),
        lambda exchange: exchange.respond(200, "Log in", content_type="text/html"),
        lambda exchange: exchange.reset(),
        lambda exchange: exchange.stall(),
        paced(ranges=False),
        ranged(OLD, most=PIECE),
    ],
    ids=["403", "429", "416", "notice", "login", "reset", "silence", "no ranges", "short"],
)
def test_refusal_of_an_extra_request_is_no_failure(refusal, serve, target):
    server, recoveries = serve(in_turn(paced(), refusal)), []
    resumable.download(server.url, target, sha256=DIGEST, on_recovery=recoveries.append)
    assert (target.read_bytes(), recoveries, len(server.requests)) == (OLD, [], 2)


@pytest.mark.parametrize(
    "notice",
    [
        lambda exchange: exchange.respond(200, "Used.", {"ETag": '"notice"'}, "text/plain"),
        lambda exchange: exchange.respond(416, "", {"Content-Range": "bytes */5"}),
    ],
    ids=["whole", "too short for the range"],
)
def test_notice_of_a_spent_link_is_no_new_version(notice, serve, target):
    server = serve(in_turn(paced(), notice))
    assert resumable.download(server.url, target, retry=no_wait()).read_bytes() == OLD


def test_cut_before_the_first_byte_costs_one_request(serve, target):
    server, recoveries = serve(in_turn(paced(cut=0), paced())), []
    resumable.download(server.url, target, retry=no_wait(), on_recovery=recoveries.append)
    assert (target.read_bytes(), len(recoveries), ranges_asked(server).count(None)) == (OLD, 1, 2)


def test_function_that_has_only_one_url(serve, target):
    assert resumable.download([serve(paced()).url].pop, target).read_bytes() == OLD


@pytest.mark.parametrize("tag", ['"new"', '"old"'], ids=["validator changed", "validator kept"])
def test_file_that_changes_under_the_first_connection_starts_over(tag, serve, target):
    server, recoveries = serve(in_turn(paced(), paced(NEW, tag))), []
    resumable.download(server.url, target, on_recovery=recoveries.append)
    assert target.read_bytes() == NEW
    assert [recovery.detail for recovery in recoveries] == ["from the start"]


def test_servers_that_each_have_their_own_etag(serve, target):
    url = serve(lambda exchange: paced(OLD, f'"{exchange.number}"')(exchange)).url
    assert resumable.download(url, target).read_bytes() == OLD


def test_wrong_byte_in_a_range_fails_the_digest_and_is_fetched_again(serve, target):
    wrong = OLD[:-1] + b"?"
    first = threading.Event()

    def handler(exchange):
        if "Range" in exchange.request.headers:
            return paced(wrong)(exchange)
        return paced()(exchange) if first.is_set() else first.set() or stalls()(exchange)

    server = serve(handler)
    assert resumable.download(server.url, target, sha256=DIGEST).read_bytes() == OLD
    assert ranges_asked(server)[-1] is None


def test_trickle_is_replaced_in_a_small_file(serve, target):
    content, recoveries = OLD[: 5 * PIECE], []

    def trickle(exchange):
        exchange.start(200, {"ETag": '"old"'}, None, len(content))
        for at in range(0, 4 * PIECE, 1000):
            exchange.send(content[at : at + 1000])
            exchange.pause(0.002)
        for at in range(4 * PIECE, 5 * PIECE):
            exchange.send(content[at : at + 1])
            exchange.pause(0.02)

    url = serve(in_turn(trickle, paced(content))).url
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lane, "TRICKLE_SECONDS", 0.1)
        resumable.download(url, target, on_recovery=recoveries.append)
    assert target.read_bytes() == content
    assert "trickle" in str(recoveries[0].cause)


@pytest.mark.parametrize("connections", [1, 8])
def test_rerun_fetches_only_the_holes(connections, serve, target):
    server, counts = serve(paced(pause=0.01)), []
    held = leave_holes(server.url, target)
    earlier = len(server.requests)
    resumable.download(
        server.url, target, connections=connections, progress=lambda done, _: counts.append(done)
    )
    assert (target.read_bytes(), names(target.parent)) == (OLD, ["file.bin"])
    assert counts[0] == sum(stop - start for start, stop in held)
    assert None not in ranges_asked(server)[earlier:]


def test_process_that_is_killed_leaves_its_ranges_to_the_next(serve, target):
    killed = threading.Event()
    server = serve(lambda e: (paced() if killed.is_set() else stalls(after=3 * PIECE))(e))
    command = [sys.executable, "-c", UNTIL_IT_HAS_HOLES, server.url, target]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
    killed.set()
    held, counts = json.loads(Path(f"{target}.resumable.json").read_text())["held"], []
    resumable.download(server.url, target, progress=lambda done, total: counts.append(done))
    assert len(held) > 1 and counts[0] >= sum(stop - start for start, stop in held)
    assert (target.read_bytes(), names(target.parent)) == (OLD, ["file.bin"])


def test_one_connection_that_fills_holes_keeps_the_record_up_to_date(serve, target):
    url, records = serve(paced(pause=0.01)).url, set()
    leave_holes(url, target)
    record = Path(f"{target}.resumable.json")
    resumable.download(
        url, target, connections=1, progress=lambda *_: records.add(record.read_text())
    )
    assert len(records) > 2


@pytest.mark.parametrize("damage", ["version", "order", "length", "zeros", "no ranges"])
def test_holes_are_never_published(damage, serve, target):
    handlers = [paced(pause=0.01)]
    url = serve(lambda exchange: handlers[0](exchange)).url
    held = leave_holes(url, target)
    record, data = (Path(f"{target}.resumable.{suffix}") for suffix in ("json", "part"))
    content = NEW if damage == "version" else OLD
    tag = '"new"' if damage == "version" else '"old"'
    handlers[0] = paced(content, tag, pause=0, ranges=damage != "no ranges")
    if damage == "order":
        record.write_text(json.dumps(json.loads(record.read_text()) | {"held": held[::-1]}))
    elif damage == "length":
        data.write_bytes(data.read_bytes()[: held[-1][1] - 1])
    elif damage == "zeros":
        data.write_bytes(bytes(SIZE))
    assert resumable.download(url, target, retry=no_wait()).read_bytes() == content


@contextlib.contextmanager
def claimed(target):
    with (subject := partial.Partial(target, Request("GET", "http://a/"), None)).claim(math.inf):
        yield subject


def begin(subject):
    subject.empty()
    subject.record(Edition('"old"', size=SIZE))
    subject.write(0, OLD[:PIECE])


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.ENOENT], ids=["full", "a rival took it"])
def test_no_hole_is_made_under_a_record_that_lists_nothing(code, target, monkeypatch):
    def fail(draft, record):
        raise OSError(code, os.strerror(code))

    with claimed(target) as subject:
        begin(subject)
        monkeypatch.setattr(Path, "replace", fail)
        for at in (2 * PIECE, 4 * PIECE):  # Two connections, of which the first fails.
            with contextlib.suppress(resumable.DownloadError):
                subject.write(at, OLD[at : at + PIECE])
    monkeypatch.undo()
    with claimed(target) as rerun:
        assert rerun.prefix <= PIECE


@pytest.mark.parametrize(("connections", "good_flushes"), [(1, 0), (8, 0), (8, 1), (8, 2)])
def test_bytes_that_a_flush_lost_are_fetched_again(
    connections, good_flushes, serve, target, monkeypatch
):
    """Linux tells of a failed write at one fsync only, and then forgets the bytes."""
    data, flushes = Path(f"{target}.resumable.part"), []

    def fsync(descriptor):
        if os.path.samestat(os.fstat(descriptor), data.stat()):
            flushes.append(data.read_bytes())
            if len(flushes) == good_flushes + 1:
                raise OSError(errno.EIO, os.strerror(errno.EIO))

    url = serve(paced(pause=0.01 if connections > 1 else 0)).url
    with monkeypatch.context() as patch, pytest.raises(resumable.DownloadError):
        patch.setattr(os, "fsync", fsync)
        resumable.download(url, target, connections=connections)
    if good_flushes:
        held = json.loads(Path(f"{target}.resumable.json").read_text())["held"]
        assert all(flushes[good_flushes - 1][at:stop] == OLD[at:stop] for at, stop in held)
    else:
        assert not data.exists()
    assert resumable.download(url, target).read_bytes() == OLD


@not_on_windows("Windows enforces its locks, on network shares too")
def test_rival_takes_no_hole_that_is_made_as_it_reads_the_record(target, monkeypatch):
    def read_and_be_overtaken(path, read=partial.read_record):
        record = read(path)
        first.write(2 * PIECE, OLD[2 * PIECE : 3 * PIECE])
        return record

    monkeypatch.setattr(lock, "try_lock", lambda path: lambda: None)
    with claimed(target) as first:
        begin(first)
        monkeypatch.setattr(partial, "read_record", read_and_be_overtaken)
        with claimed(target) as rival:
            assert rival.held == [range(PIECE)]


def test_holes_that_take_up_room_need_no_more(serve, target, monkeypatch):
    url = serve(paced(pause=0.01)).url
    leave_holes(url, target)
    data = Path(f"{target}.resumable.part")
    data.write_bytes(data.read_bytes())  # As on NTFS and exFAT, where no file is sparse.
    monkeypatch.setattr(shutil, "disk_usage", lambda _: (SIZE, 0, SIZE - data.stat().st_size))
    assert resumable.download(url, target, connections=1).read_bytes() == OLD


def test_server_that_goes_away_leaves_an_error_and_the_bytes(serve, target):
    gone = lambda exchange: exchange.respond(404)  # noqa: E731
    url = serve(in_turn(paced(cut=SIZE // 4, pause=0.01), paced(cut=PIECE), gone)).url
    with pytest.raises(resumable.HTTPStatusError, match="of 400,000 bytes are kept"):
        resumable.download(url, target, retry=no_wait())
    assert not target.exists()


def test_total_timeout_ends_every_connection(serve, target):
    with pytest.raises(resumable.TotalTimeoutError):
        resumable.download(serve(stalls()).url, target, total_timeout=0.1)


@pytest.mark.parametrize("cause", [None, KeyboardInterrupt()], ids=["no thread", "Ctrl-C"])
def test_thread_that_does_not_start(cause, serve, target, monkeypatch):
    def start(thread, start=threading.Thread.start):
        if thread.name != "resumable-range":
            return start(thread)
        error = RuntimeError()
        error.__context__ = cause
        raise error

    monkeypatch.setattr(threading.Thread, "start", start)
    with pytest.raises(KeyboardInterrupt) if cause else contextlib.nullcontext():
        assert resumable.download(serve(paced(pause=0)).url, target).read_bytes() == OLD


def test_stored_format_2_still_resumes(target):
    shutil.copy(Path(__file__).parent / "samples/partial-2.json", f"{target}.resumable.json")
    Path(f"{target}.resumable.part").write_bytes(b"hel\0\0\0\0wor")
    transport, counts = Canned(), []
    resumable.download(
        "http://127.0.0.1/greeting?lang=en",
        target,
        transport=transport,
        progress=lambda done, total: counts.append(done),
    )
    assert (counts[0], target.read_bytes()) == (6, b"hello, world")


def connections_over_time(rate_of, seconds, load=0):
    """What a `Ramp` wants at each tenth of a second, on a path with this rate for each number."""
    subject, received, wanted = Ramp(8), 0, []
    for tick in range(seconds * 10):
        subject.observe(tick / 10, received, subject.wanted, load)
        received += rate_of(subject.wanted) // 10
        wanted.append(subject.wanted)
    return wanted


def test_connections_are_added_while_they_raise_the_rate(monkeypatch):
    monkeypatch.undo()
    assert connections_over_time(lambda n: n * 1000, 2)[12:] == [8] * 8
    assert max(connections_over_time(lambda n: 1000, 4)) == 3
    assert max(connections_over_time(lambda n: 1000, 12)) == 4


@pytest.mark.parametrize(
    ("work", "wait_for_a_core", "most"),
    [(0.9, 0, 1), (0.45, 0, 1), (0.15, 0.8, 1), (0.15, 0, 8), (0.01, 0.8, 8)],
    ids=["all work", "half work", "most work under load", "slow path", "slow path under load"],
)
def test_no_connection_is_added_where_this_machine_is_the_limit(
    work, wait_for_a_core, most, monkeypatch
):
    monkeypatch.undo()
    load = lane.Meter(11, 0, 5 + work, 3 + wait_for_a_core).load_since(lane.Meter(10, 0, 5, 3))
    assert max(connections_over_time(lambda n: n * 1000, 12, load)) == most


@pytest.mark.skipif(
    sys.platform != "linux" or not Path("/proc/self/schedstat").exists(),
    reason="Only Linux tells it.",
)
def test_wait_for_a_core_is_the_systems_count():
    def count():
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1]) / 1e9

    assert count() <= lane._queued(threading.current_thread()) <= count()


def test_spans_agree_with_sets():
    dice, spans, offsets = random.Random(1), [], set()
    for _ in range(60):
        start = dice.randrange(200)
        new = range(start, start + dice.randint(1, 8))
        assert {at for gap in gaps(spans, start, new.stop) for at in gap} == set(new) - offsets
        spans, offsets = with_span(spans, new), offsets | set(new)
        assert [at for span in spans for at in span] == sorted(offsets)
        assert all(span.stop not in offsets for span in spans)
