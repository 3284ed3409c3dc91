import json
import subprocess
import sys

import pytest
import requests

from resumable.testing import FakeModel

ASK = ("user", "Tell me of the ferry.")


@pytest.fixture
def model():
    with FakeModel() as server:
        yield server


def post(model, turns, **body):
    messages = [{"role": role, "content": text} for role, text in (ASK, *turns)]
    url = f"{model.url}/v1/chat/completions"
    return requests.post(url, json={"messages": messages, "stream": True, **body})


def pieces(model, *turns, **body):
    lines = post(model, turns, **body).iter_lines()
    chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    return [text for chunk in chunks if (text := chunk["choices"][0]["delta"].get("content"))]


def say(model, *turns, **body):
    return "".join(pieces(model, *turns, **body))


@pytest.mark.parametrize("body", [{"temperature": 0}, {"seed": 7}])
def test_deterministic_request_repeats_itself(model, body):
    assert say(model, **body) == say(model, **body) == model.text


def test_sampled_request_is_reworded_after_three_words(model):
    texts = [say(model), say(model), say(model, seed=1), say(model, seed=2)]
    assert texts[0] == model.text
    assert len(set(texts)) == 4
    assert all(text.startswith("The night ferry") for text in texts)
    assert say(model, seed=1) == texts[2]
    assert [generation.text for generation in model.generations[:4]] == texts


def test_it_diverges_at_temperature_zero_when_told_to(model):
    model.diverge = True
    assert say(model, temperature=0) != say(model, temperature=0)


def test_rechunking_moves_boundaries_but_not_the_token_limit(model):
    model.rechunk = True
    first, second = (pieces(model, temperature=0, max_tokens=5) for _ in range(2))
    assert first == ["The", " night", " ferry", " leaves", " the"] != second
    assert "".join(first) == "".join(second)


def test_text_without_spaces_comes_in_pieces(model):
    model.text = "夜の船は九時に出る。"
    assert pieces(model) == ["夜の", "船は", "九時", "に出", "る。"]


@pytest.mark.parametrize(("mode", "start"), [("continue", 20), ("echo", 0), ("ignore", 0)])
def test_answer_to_a_prefill(model, mode, start):
    model.prefill = mode
    assert say(model, ("assistant", model.text[:20])) == model.text[start:]


def test_prefill_can_be_rejected(model):
    model.prefill = "reject"
    response = post(model, [("assistant", "The night")])
    assert response.status_code == 400
    assert "does not support assistant message prefill" in response.text
    assert not model.generations


def test_prefill_goes_on_in_the_wording_that_it_began(model):
    _, reworded = say(model), say(model)
    assert say(model, ("assistant", f"Well: {reworded[:20]}")) == reworded[20:]
    assert model.generations[-1].mode == "prefill"


def test_prompted_continuation_repeats_the_quoted_tail(model):
    turns = [("assistant", "The night ferry leaves the "), ("user", 'Go on from "leaves the".')]
    assert say(model, *turns) == model.text.removeprefix("The night ferry ")
    model.continuation = "restart"
    assert say(model, *turns) == model.text
    model.continuation = "disobey"
    assert say(model, *turns).startswith("Of course! Here is the rest: harbour")
    assert {generation.mode for generation in model.generations} == {"prompt"}


def test_next_question_is_not_a_continuation(model):
    model.diverge = False
    assert say(model, ("assistant", model.text), ("user", "Once more.")) == model.text
    assert say(model, ("assistant", "Which ferry?"), ("user", "Which ferry? Any.")) == model.text


def test_kit_imports_without_pytest():
    script = "import sys; sys.modules['pytest'] = None; from resumable.testing import FakeModel"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
