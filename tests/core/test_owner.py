"""A checkpoint file has one owner, and asking for a position disturbs nothing."""

import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from decimal import Decimal

import pytest

import resumable
from resumable import CheckpointError
from resumable.testing import FakeModel, FeedServer
from tests.core.support import END, read, script, sse, stall, status, strings

WORDS = " ".join(f"w{n}" for n in range(12))
BODY = {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": "Hi"}]}
HOLD = """
import sys, resumable
stream = resumable.events(sys.argv[1], checkpoint_file=sys.argv[2])
print(next(stream).data, next(stream).data, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "position.json"


@pytest.fixture(scope="module", params=["events", "reply"])
def start(request):
    """Starts a stream of either kind."""
    with FeedServer(12) as feed, FakeModel(WORDS, diverge=False) as model:
        chat = f"{model.url}/v1/chat/completions"
        yield {
            "events": lambda **options: resumable.events(feed.url, **options),
            "reply": lambda **options: resumable.generate(chat, json=BODY, **options),
        }[request.param]


def count(stream):
    """The events, or the words of a reply, whose saved text comes as one piece."""
    return sum(len(item.split()) if isinstance(item, str) else 1 for item in stream)


def test_second_process_is_refused_until_the_first_is_killed(serve, file):
    url = serve(script(stall(sse(1, 2)), sse(2) + END)).url
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLD, url, file], **pipes) as first:
        assert first.stdout.readline().split() == [b"1", b"2"]
        with pytest.raises(CheckpointError, match="is using"):
            resumable.events(url, checkpoint_file=file)
        first.kill()
    assert read(url, checkpoint_file=file).data == ["2"]


def test_of_two_that_start_together_one_reads(start, file):
    first, second, third = (start(checkpoint_file=file) for _ in range(3))
    next(first)
    with pytest.raises(CheckpointError, match="is using"):
        next(second)
    assert count(first) == 11
    with pytest.raises(CheckpointError, match="moved the position"):
        next(third)


@pytest.mark.parametrize("how", ["unread", "finished", "closed", "dropped", "break", "exception"])
def test_stream_that_is_not_being_read_frees_the_file(start, file, how):
    stream = start(checkpoint_file=file)
    if how in ("closed", "dropped"):
        next(stream)
        stream = stream.close() or stream if how == "closed" else None
    elif how != "unread":
        with suppress(KeyError):
            for _ in stream:
                if how == "break":
                    break
                if how == "exception":
                    raise KeyError
    assert count(start(checkpoint_file=file)) == (0 if how == "finished" else 12)
    assert os.listdir(file.parent) == [file.name]


def test_failed_stream_frees_the_file(serve, file):
    url = serve(script(sse(1), status(403), sse(2) + END)).url
    stream = resumable.events(url, checkpoint_file=file)
    with pytest.raises(resumable.HTTPStatusError):
        next(stream), next(stream)
    assert read(url, checkpoint_file=file).data == ["2"]


def test_loop_that_closes_its_stream_counts_the_item_in_hand(start, file):
    stream = start(checkpoint_file=file)
    for _ in stream:
        stream.close()
    assert count(start(checkpoint_file=file)) == 11


def test_loop_can_be_taken_up_again_after_a_break(start, file):
    stream = start(checkpoint_file=file)
    first = next(iter(stream))
    assert [first, *stream] == list(start())


@pytest.mark.parametrize("number", [float, Decimal])
def test_checkpoint_opens_when_its_numbers_come_back_as_another_type(start, number):
    with start() as stream:
        next(stream)
    saved = json.loads(json.dumps(stream.checkpoint()), parse_int=number)
    assert count(start(resume_from=saved)) == 11


def test_checkpoint_between_any_two_lines_is_exact_and_harmless(start, monkeypatch):
    """A trace function interrupts the reader just as a signal handler does, and at every line."""
    monkeypatch.setattr("resumable._events.delivered.FOLD_EVENTS", 3)
    stream, got, seen = start(), [], {}

    def trace(frame, event, argument):
        if "resumable" not in frame.f_code.co_filename:
            return None
        saved = stream.checkpoint()
        seen[json.dumps(saved | {"created": 0, "checksum": 0})] = saved, len(got)
        return trace

    def size(items):
        return len("".join(items)) if isinstance(stream, resumable.Reply) else len(items)

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        for item in stream:
            got.append(item)
    finally:
        sys.settrace(before)
    assert got == list(start()) and len(seen) > len(got)
    for saved, n in seen.values():
        assert saved["position"] in (size(got[:n]), size(got[: n + 1]))
        assert saved["position"] + size(list(start(resume_from=saved))) == size(got)


def test_checkpoint_from_another_thread_is_exact_and_harmless():
    expected, seen = strings(*range(1, 20_001)), []
    with FeedServer(expected) as feed, resumable.events(feed.url) as stream:
        done = threading.Event()

        def watch():
            while not done.wait(0.001):
                seen.append(stream.checkpoint())

        thread = threading.Thread(target=watch)
        thread.start()
        try:
            assert [event.data for event in stream] == expected
        finally:
            done.set()
            thread.join()
    for saved in [*seen, stream.checkpoint()]:
        history = saved["state"]["history"]
        assert saved["position"] == int(history["last_id"] or 0) == history["whole"][0]
    assert saved["position"] == len(expected)
