"""Targets: each dialect's parser, splicer, traits and continuations, through `generate`."""

import json
from functools import cache
from unittest import mock

import resumable
from resumable.testing._model import behaviour, openai_responses, server
from resumable.testing._model.generation import Failure
from tests.benchmarks.fuzz.playback import SSE, URL, Played, only_our_errors, played
from tests.dialects.support import CALLS, PATHS, body_for

TEXT = "Zoë pours strong coffee aboard the ferry."
SHAPES = {
    "text": {},
    "reasoning": {"reasoning": "A story."},
    "tools": {"tool_calls": CALLS, "reasoning": "Hmm."},
    "blocks": {"text_blocks": 2},
}
STRATEGIES = (
    resumable.Restart(),
    resumable.Continuation(),
    resumable.Continuation(prefill=True),
    resumable.Auto(),
    resumable.Auto(prefill=True, seed=True),
)
SETTINGS = {
    "temperature": 0,
    "seed": 1,
    "n": 2,
    "max_tokens": 9,
    "max_output_tokens": 9,
    "stop": ["x"],
    "background": True,
    "store": True,
    "conversation": "c",
    "system": [{"text": "Be."}],
    "response_format": {"type": "json_object"},
    "text": {"format": {"type": "json_schema"}},
    "thinking": {"type": "enabled", "budget_tokens": 5},
    "format": "json",
    "raw": True,
    "options": {"seed": 1, "num_predict": 9},
    "modalities": ["audio"],
    "echo": True,
    "generationConfig": {"candidateCount": 2, "maxOutputTokens": 9, "seed": 1},
    "prompt": "P",
    "tools": [{"type": "mcp"}, {"googleSearch": {}}],
    "stream_options": {"include_usage": True},
    "input": [{"role": "assistant", "content": [{"type": "output_text", "text": "Z"}]}],
    "messages": [{"role": "assistant", "content": [{"type": "text", "text": "Z"}]}],
}


@cache
def sample(dialect, shape):
    """A true reply: its content type, its frames, an in-stream error, and its unstreamed form."""
    path = PATHS[dialect]
    api = next(api for end, api in server._FORMATS.items() if path.endswith(end))
    prompt = api.read(body_for(dialect, shape, stream=True), path)
    generation = behaviour.Behaviour(TEXT, **SHAPES[shape])._generate(prompt, 0)
    failure = api.failure_frame(generation, Failure(), 99)
    return api.CONTENT_TYPE, list(api.frames(generation)), failure, api.whole(generation)


def _spoil_frame(dice, frame):
    start, end = frame.find("{"), frame.rfind("}") + 1
    if start < 0:
        return frame
    return frame[:start] + dice.spoil_text(frame[start:end]) + frame[end:]


def model(dice, dialect, shape, *, honest=False):
    """Each connection sends the reply again, or part of it, with some frames spoiled."""
    content_type, true_frames, failure, whole = sample(dialect, shape)

    def answer(request, number):
        if request.method == "GET" and "stream=" not in request.url:
            result = json.dumps(dice.spoil(whole) if dice.one_in(2) else whole).encode()
            return Played([result], SSE | {"Content-Type": "application/json"})
        if request.method == "GET" and dice.one_in(2):
            return Played([json.dumps(openai_responses.error(400, "Old.")).encode()], status=400)
        frames = list(true_frames)
        if cut := (number == 0) != dice.one_in(4):
            frames[dice.below(len(frames)) :] = [failure] * dice.one_in(6)
        for _ in range(0 if honest or not frames else dice.pick([0, 1, 1, 2, 3])):
            at, action = dice.below(len(frames)), dice.below(6)
            if action == 4:
                frames[at] = ""
            elif action == 5:
                frames.insert(at, dice.pick(true_frames))
            else:
                frames[at] = _spoil_frame(dice, frames[at])
        if dice.one_in(8) and "event-stream" in content_type:
            frames = [f"id: {n}\n{frame}" for n, frame in enumerate(frames)]
        headers = SSE | {"Content-Type": content_type, "Server": dice.pick(["", "llama.cpp"])}
        return Played(dice.split("".join(frames).encode()), headers, cut=cut)

    return played(answer)


def no_polling_pause():
    return mock.patch("resumable._replies.reader.POLL_SECONDS", 0)


def read(dice, reply):
    """Through one of the views. Whatever happens, the attributes keep their types."""
    view = dice.pick([reply.events, reply.events, reply.__iter__, reply.snapshots, reply.read])
    with no_polling_pause(), only_our_errors():
        for item in view():
            assert isinstance(item.data if isinstance(item, resumable.Event) else item, str)
    texts = [reply.text, reply.reasoning, reply.refusal, *sum(reply.tool_calls, ())]
    assert all(isinstance(text, str) for text in texts), texts
    assert isinstance(reply.finish_reason, str | None), reply.finish_reason
    assert isinstance(reply.usage, dict | None), reply.usage
    json.dumps(reply.checkpoint())
    reply._repr_html_()


def some_call(dice):
    dialect, shape = dice.pick(list(PATHS)), dice.pick(list(SHAPES))
    shape = "text" if dialect == "openai_completions" else shape
    background = {"background": True} if dialect == "openai_responses" and dice.one_in(3) else {}
    options = {"strategy": dice.pick(STRATEGIES), "live_reasoning": dice.one_in(4)}
    return dialect, shape, options | {"json": body_for(dialect, shape, **background)}


def answers(dice):
    """A sound request, and a server that sends nearly the right thing."""
    dialect, shape, options = some_call(dice)
    read(dice, resumable.generate(URL + PATHS[dialect], **options, **model(dice, dialect, shape)))


def requests(dice):
    """A request of the wrong shape, which a lenient server answers, and which is then continued."""
    dialect, shape, options = some_call(dice)
    body = options.pop("json")
    body |= dict(dice.pick(list(SETTINGS.items())) for _ in range(dice.below(4)))
    for _ in range(dice.below(3)):
        body = dice.spoil(body)
    options |= {"data": json.dumps(body), **model(dice, dialect, shape, honest=True)}
    with only_our_errors():
        read(dice, resumable.generate(URL + PATHS[dialect], **options))
