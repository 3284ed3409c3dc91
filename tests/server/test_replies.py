"""A model's reply as the producer."""

import pytest

import resumable
from resumable.testing import FakeModel
from tests.server.support import Reader, eventually, summary

BODY = {"model": "fake", "messages": [{"role": "user", "content": "Hi"}], "stream": True}


def ask(model):
    return resumable.generate(f"{model.url}/v1/chat/completions", json=BODY)


def test_reply_is_relayed_piece_by_piece(relay):
    with FakeModel("One two three.") as model:
        *pieces, end = summary(Reader(relay, lambda: ask(model)).rest())
    assert (len(pieces) > 1, "".join(pieces), end) == (True, "One two three.", "<end>")


def test_refusal_of_an_opened_reply_reaches_the_view(relay):
    with FakeModel(api_key="other") as model, pytest.raises(resumable.HTTPStatusError):
        Reader(relay, lambda: ask(model).open())
    assert Reader(relay).status == 410


def test_reply_that_someone_closed_is_not_a_success(relay):
    with FakeModel(delay=600) as model:
        reply = ask(model).open()
        reader = Reader(relay, lambda: reply)
        reply.close()
        assert summary(reader.rest()) in (["<cancelled>"], ["<failed>"])


def test_cancel_wakes_a_waiting_reply_and_stops_its_background_job(open_relay):
    relay = open_relay(max_producers=1, lease=1)
    body = {"model": "fake", "input": "Hi", "stream": True, "background": True}
    with FakeModel("word " * 1000, delay=0.05) as model:
        reader = Reader(relay, lambda: resumable.generate(f"{model.url}/v1/responses", json=body))
        reader.take(1)
        relay.cancel("s", owner="ann")
        assert summary(reader.rest())[-1] == "<cancelled>"
        eventually(lambda: model.generations[0].cancelled)
        eventually(lambda: Reader(relay, lambda: ["a"], name="next").status == 200)
