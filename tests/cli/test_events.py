import itertools
import json
import os
import signal
from pathlib import Path

import pytest

from resumable.cli._output import Output
from resumable.testing import Cut, End, FeedServer, FlakyProxy

WORDS = ["one", "zwölf", "三", "four", "five"]
LINES = "".join(f"{word}\n" for word in WORDS)


@pytest.fixture
def feed():
    with FeedServer(WORDS) as server:
        yield server


def test_data_goes_to_stdout_and_recoveries_to_stderr(cli, feed):
    with FlakyProxy(feed.url, [Cut(events=2), End(events=2)]) as proxy:
        status, out, err = cli("events", proxy.url)
    assert (status, out) == (0, LINES)
    assert [line.count("LastEventId") for line in err.splitlines()] == [1, 1]


def test_silent_hides_recoveries(cli, feed):
    with FlakyProxy(feed.url, [Cut(events=2)]) as proxy:
        assert cli("events", "-sSNL", proxy.url) == (0, LINES, "")


def test_jsonl_has_one_object_an_event(cli, serve):
    body = "data: a\ndata: é\n\nid: 7\nevent: tick\ndata: {}\n\ndata: [DONE]\n\n"
    server = serve(lambda exchange: exchange.respond(200, body, content_type="text/event-stream"))
    assert list(map(json.loads, cli("events", server.url, "--jsonl").out.splitlines())) == [
        {"id": None, "event": "message", "data": "a\né"},
        {"id": "7", "event": "tick", "data": "{}"},
    ]


@pytest.mark.parametrize(
    ("until", "out"), [("stop", "a\n"), ("event:eof", "a\nb\n"), ("EOF", "a\nb\nc\n")]
)
def test_until_names_the_end(cli, serve, until, out):
    body = "data: a\n\nevent: stop\ndata: b\n\nevent: eof\ndata: c\n\n"
    server = serve(lambda exchange: exchange.respond(200, body))
    assert cli("events", server.url, "--until", until, "--framing", "sse") == (0, out, "")


def test_advice_names_flags_that_work(cli):
    with FeedServer(WORDS, ids=False) as feed, FlakyProxy(feed.url, [Cut(events=2)] * 2) as proxy:
        status, out, err = cli("events", proxy.url)
        assert (status, out) == (5, "one\nzwölf\n")
        assert "--strategy restart" in err
        assert "--until eof" in err
        assert "=" not in err
        assert cli("events", proxy.url, "--strategy", "restart")[:2] == (0, LINES)


def test_output_file_is_replaced_only_once_there_is_something_new(cli, feed, serve):
    Path("out").write_text("precious, and longer than what replaces it")
    assert cli("events", serve(lambda exchange: exchange.respond(404)).url, "-o", "out").status == 3
    assert Path("out").read_text().startswith("precious")
    assert cli("events", feed.url, "-o", "out") == (0, "", "")
    assert Path("out").read_bytes() == LINES.encode()


def test_output_that_cannot_be_written_fails_before_any_request(cli, feed):
    status, _, err = cli("events", feed.url, "-o", "missing/out")
    assert (status, err) == (6, "resumable: missing/out: No such file or directory.\n")
    assert feed.requests == []


def test_checkpointed_runs_add_up_to_the_stream(cli, feed):
    with FlakyProxy(feed.url, [Cut(events=2)] * 2) as proxy:
        command = ("events", proxy.url, "--checkpoint", "position", "-o", "out", "--retry", "0")
        results = [cli(*command) for _ in range(4)]
    assert [result.status for result in results] == [4, 4, 0, 0]
    assert Path("out").read_bytes() == LINES.encode()
    assert "has ended" in results[-1].err
    assert feed.last_event_ids == [None, "2", "4"]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
def test_event_that_could_not_be_written_does_not_count(cli, feed):
    status, _, err = cli("events", feed.url, "--checkpoint", "position", "-o", "/dev/full")
    assert (status, err) == (6, "resumable: /dev/full: No space left on device.\n")
    assert cli("events", feed.url, "--checkpoint", "position").out == LINES


def test_ctrl_c_between_writing_and_counting_repeats_nothing(cli, feed, monkeypatch):
    write = Output.write

    def write_and_interrupt(self, text):
        write(self, text)
        if text == "三\n":
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(Output, "write", write_and_interrupt)
    command = ("events", feed.url, "--checkpoint", "position")
    assert cli(*command) == (130, "one\nzwölf\n三\n", "")
    assert cli(*command) == (0, "four\nfive\n", "")


class Killed(BaseException):
    pass


@pytest.mark.parametrize("written", [0, 2, 5])
def test_run_that_dies_while_writing_leaves_no_repeat_or_torn_line(cli, monkeypatch, written):
    write_bytes, writes = Output.write_bytes, itertools.count(1)

    def die_in_the_second_write(self, data):
        if next(writes) == 2:
            write_bytes(self, data[:written])
            raise Killed
        write_bytes(self, data)

    monkeypatch.setattr(Output, "write_bytes", die_in_the_second_write)
    Path("out").write_text("earlier\n")
    with FeedServer(["same"] * 3) as feed:
        command = ("events", feed.url, "--checkpoint", "position", "-o", "out")
        with pytest.raises(Killed):
            cli(*command)
        assert cli(*command).status == 0
    assert Path("out").read_text() == "earlier\n" + "same\n" * 3
    assert sorted(os.listdir()) == ["out", "position"]


def test_checkpoint_cannot_be_the_output(cli, feed):
    Path("out").write_text("earlier")
    assert cli("events", feed.url, "--checkpoint", "out", "-o", "./out").status == 2
    assert Path("out").read_text() == "earlier"


def test_damaged_checkpoint_leaves_the_output_alone(cli, feed):
    Path("position").write_text("{")
    Path("out").write_text("earlier\n")
    status, _, err = cli("events", feed.url, "--checkpoint", "position", "-o", "out")
    assert (status, Path("out").read_text()) == (6, "earlier\n")
    assert "damaged" in err
