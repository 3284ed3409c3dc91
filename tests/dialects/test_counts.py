"""After a cut, output is counted for the whole reply, and events name the model that wrote them."""

import json
import pickle
import re

import pytest

import resumable
from resumable.dialects._usage import estimate
from resumable.testing import Cut
from tests.dialects.support import ALL_PATHS, body_for
from tests.odd.rows import same_again

TEXT = (
    "The old boat goes out at nine and its lamps shine on the dark bay while a boy folds "
    "paper birds for all who sit below the deck and wait for the sun to come up over the hills."
)
TOKENS = len(TEXT.split())
COUNTED = {"stream_options": {"include_usage": True}}
_OUTPUT = (
    r'"(?:completion_tokens|(?:total_)?output_?[tT]okens|candidatesTokenCount|eval_count)": ?(\d+)'
)


def output_in(text):
    return int(re.findall(_OUTPUT, text)[-1])


@pytest.mark.parametrize("dialect", ALL_PATHS)
@pytest.mark.parametrize("step", ["prefill", "prompt", "restart"])
def test_stream_counts_the_output_of_the_whole_reply(rig, dialect, step):
    rig = rig(TEXT, proxied=False, diverge=False)
    rig.plan(Cut(events=14), Cut(events=18))
    body = body_for(dialect, **COUNTED) | (same_again(dialect) if step == "restart" else {})
    reply = rig.generate(dialect, body, strategy=resumable.Auto(prefill=step == "prefill"))
    counted = output_in("".join(event.data for event in reply.events()))
    assert reply.text == TEXT
    assert TOKENS - 1 <= counted <= TOKENS + 2
    first, second, *_, last = reply.generations
    assert (first.estimated, second.estimated, last.estimated) == (True, True, False)
    each = [output_in(json.dumps(generation.usage)) for generation in reply.generations]
    assert 10 <= each[0] <= 14
    assert output_in(json.dumps(reply.usage)) == sum(each) >= TOKENS


def test_input_is_that_of_one_run_and_the_total_follows_the_output(rig):
    rig = rig(TEXT, proxied=False, diverge=False)
    rig.plan(Cut(events=14))
    reply = rig.generate("openai_chat", body_for("openai_chat", **COUNTED))
    usage = list(reply.events())[-2].json()["usage"]
    read = rig.model.generations[-1].prompt.tokens
    counts = {"prompt_tokens": read, "completion_tokens": TOKENS, "total_tokens": read + TOKENS}
    assert usage == reply.usage == counts


def test_reply_that_goes_on_from_a_checkpoint_counts_the_earlier_text(rig):
    rig, body = rig(TEXT, proxied=False, diverge=False), body_for("openai_chat", **COUNTED)
    rig.plan(Cut(events=14))
    with pytest.raises(resumable.StreamError) as caught:
        list(rig.generate("openai_chat", body, max_generations=0))
    reply = rig.generate("openai_chat", body, resume_from=caught.value.checkpoint)
    list(reply)
    assert reply.usage["completion_tokens"] == TOKENS


def test_reply_has_no_usage_if_the_server_reports_none(rig):
    rig = rig(TEXT, proxied=False, diverge=False)
    rig.plan(Cut(events=14))
    reply = rig.generate("openai_chat")
    assert "".join(reply) == TEXT
    assert reply.usage is None


def test_generations_can_be_pickled(rig):
    rig = rig(TEXT, proxied=False, diverge=False)
    rig.plan(Cut(events=14))
    reply = rig.generate("openai_chat")
    reply.read()
    copies = pickle.loads(pickle.dumps(reply.generations))
    assert [generation.estimated for generation in copies] == [True, False]


@pytest.mark.parametrize(("pieces", "tokens"), [(100, 100), (400, 100), (10, 100), (80, 80)])
def test_pieces_count_as_tokens_only_if_they_have_the_size_of_tokens(pieces, tokens):
    assert estimate(pieces, 400) == tokens


@pytest.mark.parametrize("dialect", ["openai_chat", "openai_responses", "gemini", "ollama"])
def test_events_name_the_model_that_wrote_them(rig, dialect):
    home, spare = (rig(TEXT, proxied=False, diverge=False) for _ in range(2))
    home.plan(Cut(events=14), Cut(events=0))
    fallback = resumable.Endpoint(spare.model.url + ALL_PATHS[dialect], model="spare")
    reply = home.generate(dialect, fallbacks=[fallback])
    names = re.findall(r'"model(?:Version)?": ?"(\w+)"', "".join(e.data for e in reply.events()))
    assert (reply.text, names[0], names[-1]) == (TEXT, "m", "spare")
