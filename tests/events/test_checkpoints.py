"""Checkpoints of event streams."""

import codecs
import json
import os
import random
import signal
import sqlite3
import sys
import time
from pathlib import Path

import pytest

import resumable
from resumable import CheckpointError, NotResumableError, Restart, Urllib3Transport
from resumable.testing import FeedServer
from tests.core.support import END, cut, read, script, sent, sse, status, strings
from tests.platforms import WINDOWS, needs_fork

TEN = strings(*range(1, 11))
SAMPLE = Path(__file__).parent / "samples" / "events-1.json"


@pytest.fixture(scope="module")
def feed():
    with FeedServer(TEN) as server:
        yield server


@pytest.fixture
def file(tmp_path):
    return tmp_path / "position.json"


def after(count, url, **options):
    with resumable.events(url, **options) as stream:
        for _ in range(count):
            next(stream)
        return stream.checkpoint()


@pytest.mark.parametrize("server", [{}, {"resume": False}, {"ids": False, "framing": "ndjson"}])
def test_checkpoint_includes_the_event_in_hand_and_nothing_read_ahead(server):
    options = {"strategy": Restart()} if "ids" in server else {}
    with FeedServer(TEN, **server) as feed:
        for count in (0, 1, 4, 10):
            saved = json.loads(json.dumps(after(count, feed.url, **options)))
            run = read(feed.url, resume_from=saved, **options)
            assert (run.data, run.error) == (TEN[count:], None)


def test_bare_id_works_too(feed):
    for id_ in ("7", " 7\r\n", "\ufeff7", b"7"):
        assert read(feed.url, resume_from=id_).data == TEN[7:]


def test_id_that_is_json_is_still_an_id(serve):
    server, id_ = serve(script(END)), '[{"topic":"a","kind":"edit","offset":7}]'
    read(server.url, resume_from=id_)
    assert sent(server) == [id_]


def test_error_carries_the_position(serve):
    server = serve(script(sse(1, 2), status(403), sse(2, 3) + END))
    assert read(server.url, resume_from=read(server.url).error.checkpoint).data == ["3"]


def test_gap_is_noticed_across_a_checkpoint(serve):
    url = serve(script(sse(1, 2, 3), sse(9))).url
    assert type(read(url, resume_from=after(3, url)).error) is resumable.GapError


def test_only_the_event_in_hand_repeats_after_an_exception(feed, file):
    with (
        pytest.raises(ZeroDivisionError),
        resumable.events(feed.url, checkpoint_file=file) as stream,
    ):
        for event in stream:
            1 / (int(event.data) - 4)
    assert read(feed.url, checkpoint_file=file).data == TEN[3:]


def test_file_is_private_and_wins_over_resume_from(feed, file):
    after(3, feed.url, checkpoint_file=file)
    assert WINDOWS or file.stat().st_mode & 0o777 == 0o600
    assert os.listdir(file.parent) == [file.name]
    assert read(feed.url, checkpoint_file=file, resume_from="8").data == TEN[2:]


def test_finished_stream_does_not_start_again(serve, file):
    server = serve(script(sse(1) + END))
    read(server.url, checkpoint_file=file)
    assert json.loads(file.read_text())["finished"] is True
    again = resumable.events(server.url, checkpoint_file=file).open()
    assert (list(again), again.finished, again.end_event.data) == ([], True, "bye")
    assert len(server.requests) == 1


def test_post_is_on_file_before_it_is_sent_and_never_runs_twice(serve, file):
    on_file = []

    def handler(exchange):
        on_file.append(file.read_text())
        exchange.cut()

    server = serve(handler)
    read(server.url, json={}, checkpoint_file=file)
    with pytest.raises(NotResumableError):
        resumable.events(server.url, json={}, resume_from=on_file[0])
    assert len(server.requests) == 1


def test_refused_post_may_run_later(serve, file):
    server = serve(script(status(401), sse(1) + END))
    assert [read(server.url, json={}, checkpoint_file=file).data for _ in "ab"] == [[], ["1"]]


def test_post_resumes_at_its_location_in_another_run(serve):
    server = serve(script(cut(sse(1), headers={"Location": "/job"}), sse(2) + END))
    assert read(server.url, json={}, resume_from=after(1, server.url, json={})).data == ["2"]
    assert [request.method for request in server.requests] == ["POST", "GET"]


def test_credentials_are_left_out_and_may_change(feed):
    def login(secret):
        return {"params": {"access_token": secret}, "headers": {"Authorization": secret}}

    saved = after(8, feed.url, **login("hunter2"))
    assert "hunter2" not in json.dumps(saved)
    assert read(feed.url, resume_from=saved, **login("hunter3")).data == TEN[8:]


@pytest.mark.parametrize("name", ["topic", "key", "session_id", "country_code", "page_token"])
def test_checkpoint_of_another_query_is_refused(feed, name):
    saved = after(0, feed.url, params={name: "a"})
    with pytest.raises(CheckpointError, match="another request"):
        resumable.events(feed.url, params={name: "b"}, resume_from=saved)


def test_checkpoint_knows_its_path_method_and_body_but_not_the_order_of_keys(feed):
    saved = after(0, feed.url, json={"a": 1, "b": 2})
    assert read(feed.url, json={"b": 2, "a": 1}, resume_from=saved).data == TEN
    for path, changes in [("/x", {}), ("", {"method": "PUT"}), ("", {"json": {"a": 1}})]:
        with pytest.raises(CheckpointError, match="another request"):
            options = {"json": {"a": 1, "b": 2}, **changes}
            resumable.events(feed.url + path, resume_from=saved, **options)


def test_damaged_checkpoint_is_refused(feed, file):
    saved = after(3, feed.url)
    text = json.dumps(saved)
    texts = [text[:255], text[:-1], text.replace('"3"', '"4"'), json.dumps(text), str(saved)]
    for damaged in [*texts, {}, saved | {"position": 2}, saved | {"version": "1"}]:
        with pytest.raises(CheckpointError, match="damaged"):
            resumable.events(feed.url, resume_from=damaged)
    for damaged in [*texts, "", "3", "null", "[]", "\0" * 99, "[" * 100_000]:
        file.write_text(damaged)
        with pytest.raises(CheckpointError, match="damaged"):
            resumable.events(feed.url, checkpoint_file=file)
        assert file.read_text() == damaged


def test_newer_format_is_refused(feed):
    with pytest.raises(CheckpointError, match="Upgrade"):
        resumable.events(feed.url, resume_from={"version": 2})


def test_old_checkpoint_is_refused_and_a_failed_run_does_not_make_it_young(
    serve, file, monkeypatch
):
    url, now = serve(script(sse(1), status(403))).url, time.time()
    read(url, checkpoint_file=file)
    monkeypatch.setattr("time.time", lambda: now + 50)
    assert read(url, checkpoint_file=file, max_age=60).error.status_code == 403
    monkeypatch.setattr("time.time", lambda: now + 70)
    with pytest.raises(CheckpointError, match="max_age"):
        resumable.events(url, checkpoint_file=file, max_age=60)


def test_file_that_cannot_be_written_fails_before_the_request(serve, tmp_path):
    server = serve(script(END))
    run = read(server.url, json={}, checkpoint_file=tmp_path / "missing" / "position.json")
    assert (type(run.error), server.requests) == (CheckpointError, [])
    assert run.error.checkpoint["sent"] is False


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_that_an_editor_saved_again_still_opens(feed, file, encoding):
    text = json.dumps(after(8, feed.url), indent=2).replace("\n", "\r\n") + "\r\n"
    file.write_bytes(text.encode(encoding))
    assert read(feed.url, checkpoint_file=file).data == TEN[8:]


def test_checkpoint_survives_a_database_column(feed):
    saved = after(8, feed.url)
    database = sqlite3.connect(":memory:")
    (minified,) = database.execute("select json(?)", [json.dumps(saved)]).fetchone()
    database.close()
    reordered = json.dumps(saved, sort_keys=True).replace('"retry": 0.0', '"retry": 0')
    marked = codecs.BOM_UTF8 + minified.encode()
    for stored in (minified, reordered, json.loads(reordered), marked, marked.decode()):
        assert read(feed.url, resume_from=stored).data == TEN[8:]


def test_stored_sample_of_format_1_still_opens(serve):
    """It was taken after `sse(*range(1, 71))` and two id-less events, so all its hashes count."""
    server = serve(script(sse(*range(1, 71)) + "data: x\n\ndata: y\n\n" + sse(71) + END))

    class Loopback(resumable.Urllib3Transport):
        def send(self, request, abort):
            return super().send(request.as_get(server.url), abort)

    transport = Loopback()
    run = read("http://127.0.0.1/feed?topic=a", resume_from=SAMPLE.read_text(), transport=transport)
    transport.close()
    assert (run.data, run.error, sent(server)) == (["71"], None, ["70"])


@pytest.mark.parametrize(
    "old, new, cause",
    [("}", ",}", "not JSON, at character"), ("position", "Position", "changed"), ("", "", "empty")],
)
def test_damage_is_named(feed, file, old, new, cause):
    file.write_text(old and json.dumps(after(1, feed.url)).replace(old, new))
    with pytest.raises(CheckpointError, match=cause):
        resumable.events(feed.url, checkpoint_file=file)


def read_until_killed(url, file, log, lines):
    """In a child: log each event, and die by SIGKILL at this many lines of our own code."""

    def trace(frame, event, arg):
        nonlocal lines
        if event == "line" and (lines := lines - 1) < 0:
            os.kill(os.getpid(), signal.SIGKILL)
        ours = frame.f_code.co_filename.endswith(("/checkpoint_file.py", "/lock.py", "/stream.py"))
        return trace if ours else None

    try:
        with log.open("a", buffering=1) as out:
            out.write("start\n")
            stream = resumable.events(url, checkpoint_file=file, transport=Urllib3Transport())
            sys.settrace(trace)
            for event in stream:
                out.write(f"{event.data}\n")
    finally:
        os._exit(0)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_reader_killed_at_30_points_repeats_at_most_the_event_in_hand(file, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)  # Only a power failure needs it.
    dice, log, expected = random.Random(4), tmp_path / "log", strings(*range(1, 101))
    with FeedServer(expected) as feed:
        after(1, feed.url, checkpoint_file=tmp_path / "other")  # No child then imports anything.
        for lines in [*(dice.randrange(150, 450) for _ in range(30)), 10**9]:
            if not (child := os.fork()):
                read_until_killed(feed.url, file, log, lines)
            assert os.WIFSIGNALED(os.waitpid(child, 0)[1]) == (lines < 450)
    handled, runs = [], list(map(str.split, log.read_text().split("start")))
    for run in runs:
        handled += run[1:] if run[:1] == handled[-1:] else run
    assert handled == expected and len(runs[-1]) < 98
    assert json.loads(file.read_text())["finished"] is True


def test_mount_whose_files_keep_no_number_is_no_endless_wait(feed, file, monkeypatch):
    looks = iter([False] * 1000)
    monkeypatch.setattr("os.path.samestat", lambda *statuses: next(looks))
    after(3, feed.url, checkpoint_file=file)
    assert json.loads(file.read_text())["finished"] is False
