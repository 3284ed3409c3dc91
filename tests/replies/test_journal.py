"""The journal that keeps the cost of a reply's checkpoint file linear."""

import json
import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest

import resumable
from resumable._core import checkpoint_file
from resumable.testing import FakeModel
from tests.events.support import Rerouted

SAMPLE = Path(__file__).with_name("samples") / "journal-1"
URL = "http://127.0.0.1/v1/chat/completions"
BODY = {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": "Hi"}]}


def words(count):
    return " ".join(f"é{n:04}" for n in range(count))


@pytest.fixture(autouse=True)
def no_sync(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def ask(model, file, **options):
    url = f"{model.url}/v1/chat/completions"
    return resumable.generate(url, json=BODY, checkpoint_file=file, **options)


def test_ten_times_the_tokens_write_at_most_15_times_the_bytes(tmp_path, monkeypatch):
    write, written = checkpoint_file._write_through, []

    def counted(path, flags, data):
        written[-1] += len(data)
        write(path, flags, data)

    monkeypatch.setattr(checkpoint_file, "_write_through", counted)
    for count in (200, 2000):
        written.append(0)
        with FakeModel(words(count)) as model:
            assert "".join(ask(model, tmp_path / f"{count}.json")) == words(count)
    assert written[1] <= 15 * written[0]


def test_what_is_on_disk_at_any_piece_holds_all_before_it(tmp_path):
    """A copy of the folder is what a kill would leave, here with a torn line at the end."""
    live, text, journals = tmp_path / "live", "", 0
    live.mkdir()
    with FakeModel(words(30), diverge=False) as model:
        for n, piece in enumerate(ask(model, live / "reply.json")):
            left = shutil.copytree(live, tmp_path / str(n))
            journals += (left / ".reply.json.journal").exists()
            with (left / ".reply.json.journal").open("a") as journal:
                journal.write('{"change": {"crea')
            later = ask(model, left / "reply.json")
            assert (later.text, text + "".join(later)) == (text, words(30))
            text += piece
    assert journals > 15


@pytest.mark.parametrize("how", ["close", "drop"])
def test_file_alone_is_whole_once_the_reply_is_let_go(tmp_path, how):
    with FakeModel(words(30), diverge=False) as model:
        reply = ask(model, tmp_path / "reply.json")
        pieces = [next(reply) for _ in range(4)]
        reply = reply.close() or reply if how == "close" else None
        assert os.listdir(tmp_path) == ["reply.json"]
        saved = json.loads((tmp_path / "reply.json").read_text())
        assert ask(model, None, resume_from=saved).text == "".join(pieces[:-1])


@pytest.mark.parametrize("removed", [False, True])
def test_stored_sample_opens_and_its_journal_alone_counts_for_nothing(tmp_path, removed):
    """Its reader was killed with the fourth piece in hand."""
    shutil.copy(SAMPLE / "journal.jsonl", tmp_path / ".reply.json.journal")
    if not removed:
        shutil.copy(SAMPLE / "reply.json", tmp_path)
    with FakeModel(words(8), diverge=False) as model, closing(Rerouted(model)) as transport:
        options = {"checkpoint_file": tmp_path / "reply.json", "transport": transport}
        reply = resumable.generate(URL, json=BODY, **options)
        assert reply.text == ("" if removed else words(3))
        assert reply.text + "".join(reply) == words(8)
    assert os.listdir(tmp_path) == ["reply.json"]
