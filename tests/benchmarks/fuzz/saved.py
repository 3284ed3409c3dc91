"""Targets for what an earlier run left behind: checkpoints, and a partial download's record."""

import json
import tempfile
from contextlib import suppress
from itertools import islice
from pathlib import Path

import resumable
from resumable._core.checkpoint import checksum
from tests.benchmarks.fuzz import replies, streams
from tests.benchmarks.fuzz.playback import URL, Played, only_our_errors, played
from tests.dialects.support import PATHS

CONTENT = bytes(range(251)) * 12


def _checkpoint(dice, call):
    """A true one, which must load whatever the server has sent."""
    stream = call()
    with only_our_errors():
        list(islice(stream, dice.below(12)))
    checkpoint = json.loads(json.dumps(stream.checkpoint()))
    with suppress(resumable.NotResumableError):
        call(resume_from=checkpoint)
    return checkpoint


def _tampered(dice, checkpoint):
    """Mostly sealed again, since the checksum would stop all else at the door."""
    if dice.one_in(8):
        text = json.dumps(checkpoint)
        at = dice.below(len(text))
        return text[:at] + dice.text(streams.WORDS, 2) + text[at + dice.below(4) :]
    del checkpoint["checksum"]
    for _ in range(dice.pick([1, 1, 2, 0])):
        checkpoint = dice.spoil(checkpoint)
    if not isinstance(checkpoint, dict):
        return json.dumps(checkpoint)
    return checkpoint | {"checksum": checksum(checkpoint)}


def event_checkpoints(dice):
    options = {"strategy": dice.pick(streams.STRATEGIES), "method": dice.pick(["GET", "POST"])}

    def events(**more):
        return resumable.events(URL, **options, **streams.feed(dice), **more)

    saved = _tampered(dice, _checkpoint(dice, events))
    with only_our_errors():
        stream = events(resume_from=saved)
        assert isinstance(stream.last_id, str | None), stream.last_id
        list(stream)
        json.dumps(stream.checkpoint())


def reply_checkpoints(dice):
    dialect, shape, options = replies.some_call(dice)

    def generate(**more):
        model = replies.model(dice, dialect, shape, honest=not dice.one_in(3))
        return resumable.generate(URL + PATHS[dialect], **options, **model, **more)

    with replies.no_polling_pause():
        saved = _tampered(dice, _checkpoint(dice, generate))
    with only_our_errors():
        replies.read(dice, generate(resume_from=saved))


def slice_of(request, content=CONTENT):
    """The status, headers and body with which a sound server answers."""
    headers = {"ETag": '"1"', "Content-Length": str(len(content))}
    if "Range" not in request.headers or request.headers.get("If-Range", '"1"') != '"1"':
        return 200, headers, content
    first, last = request.headers["Range"].removeprefix("bytes=").split("-")
    body = content[int(first) : int(last) + 1 if last else None]
    if not body:
        return 416, {"Content-Range": f"bytes */{len(content)}"}, b""
    span = f"bytes {first}-{int(first) + len(body) - 1}/{len(content)}"
    return 206, headers | {"Content-Length": str(len(body)), "Content-Range": span}, body


def partial_downloads(dice):
    """Whatever the record says, a download that returns has saved the right bytes."""

    def answer(request, number, stop=None):
        status, headers, body = slice_of(request)
        return Played([body[:stop]], headers, status, cut=stop is not None)

    with tempfile.TemporaryDirectory() as directory:
        path, stop = Path(directory, "file"), 1 + dice.below(len(CONTENT) - 1)
        with only_our_errors():
            resumable.download(URL, path, **played(lambda *asked: answer(*asked, stop), most=1))
        record, part = (Path(f"{path}.resumable.{suffix}") for suffix in ("json", "part"))
        text = dice.spoil_text(dice.spoil_text(record.read_text()))
        record.write_bytes(dice.take(dice.below(64)) if dice.one_in(8) else text.encode())
        if dice.one_in(4):  # As a crash may leave it.
            part.write_bytes(part.read_bytes()[: dice.below(stop)] + bytes(dice.below(256)))
        with only_our_errors():
            assert resumable.download(URL, path, **played(answer)).read_bytes() == CONTENT
