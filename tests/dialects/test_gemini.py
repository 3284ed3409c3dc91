import pytest

import resumable
from resumable.testing import Failure
from tests.dialects.support import NO_WAIT, PATHS, TEXT, body_for


def chunk(text, reason=None):
    return {"candidates": [{"content": {"parts": [{"text": text}]}, "finishReason": reason}]}


def ask(server, **extra):
    body = body_for("gemini", **extra)
    return resumable.generate(server.url + PATHS["gemini"], json=body, retry=NO_WAIT)


def test_transient_error_as_bare_json_is_a_cut(rig):
    reply = rig(failures={0: Failure(after=7)}).generate("gemini")
    assert "".join(reply) == TEXT
    assert reply.recoveries[0].cause.error["status"] == "UNAVAILABLE"


def test_permanent_error_as_bare_json_is_raised(rig):
    with pytest.raises(resumable.ProviderError, match="INVALID_ARGUMENT") as caught:
        list(rig(failures={0: Failure(2, transient=False)}).generate("gemini"))
    assert caught.value.partial == "Zoë pours"


def test_stop_on_every_chunk_is_read_to_the_end(scripted):
    server = scripted([chunk("One", "STOP"), chunk(" two", "STOP")], tidy=True)
    assert (list(ask(server)), len(server.requests)) == (["One", " two"], 1)


def test_stop_on_every_chunk_does_not_hide_a_cut(scripted):
    server = scripted([chunk("One", "STOP")], [chunk("One"), chunk(" two", "STOP")])
    assert list(ask(server, generationConfig={"temperature": 0})) == ["One", " two"]


def test_blocked_prompt_is_an_end(scripted):
    reply = ask(scripted([{"promptFeedback": {"blockReason": "SAFETY"}}]), generationConfig=None)
    assert (reply.read(), reply.finish_reason) == ("", "SAFETY")


def test_stream_is_asked_for_as_sse_and_seeded_in_the_callers_spelling(rig):
    rig, body = rig(), body_for("gemini", generation_config=None)
    rig.generate("gemini", body, params={"key": "k"}, strategy=resumable.Auto(seed=True)).read()
    [request] = rig.model.requests
    assert request.url.endswith("?key=k&alt=sse")
    assert request.json()["generation_config"].keys() == {"seed"}
