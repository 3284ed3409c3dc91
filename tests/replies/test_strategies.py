"""Explicit strategies, Auto's options, and what a continuation asks for."""

from dataclasses import replace

import pytest

from resumable import (
    Auto,
    Continuation,
    DivergedError,
    HTTPStatusError,
    LastEventId,
    NotResumableError,
    Restart,
    Strategy,
    UsageError,
)
from resumable.strategies import seams
from resumable.strategies.base import NoResume, Regeneration
from resumable.testing import Cut, FakeModel, FlakyProxy
from tests.replies.support import (
    HOSTED,
    LATER,
    LLAMA,
    MESSAGES,
    OTHER,
    REST,
    START,
    TAIL,
    WHOLE,
    ask,
    bodies,
    chunks,
    finishes,
    numbered,
    refuses,
    says,
    stream,
    until_error,
    ways,
)

JAPANESE = "夜のフェリーは九時に港を出ます。少年はすべての乗客のために折り鶴を折っています。"


@pytest.mark.parametrize(
    ("strategy", "second"),
    [(Restart(), WHOLE), (Continuation(), TAIL + REST), (Continuation(prefill=True), REST)],
)
def test_explicit_strategy_ignores_ids_and_may_repeat_side_effects(script, strategy, second):
    server = script(stream(numbered(chunks(START))), finishes(second))
    assert "".join(ask(server, HOSTED, strategy=strategy)) == WHOLE
    assert "Last-Event-ID" not in server.requests[1].headers


@pytest.mark.parametrize(
    ("strategy", "later", "kind"),
    [
        (Restart(), [finishes(OTHER)], DivergedError),
        (Continuation(prefill=True), [refuses(400)], HTTPStatusError),
        (LastEventId(), [], NotResumableError),
    ],
)
def test_explicit_strategy_has_no_fallback(script, strategy, later, kind):
    assert until_error(ask(script(says(START), *later), strategy=strategy), kind)[0] == START


def test_restart_hangs_up_at_the_first_difference(script):
    server = script(says(START), stream(chunks("The day"), ending="stall"))
    _, error = until_error(ask(server, strategy=Restart(), timeout=5), DivergedError)
    assert "character 4 " in str(error)


def test_continuation_refuses_half_released_reasoning(script):
    server = script(says(before=[{"reasoning": "Hmm"}]))
    with pytest.raises(NotResumableError, match=r"Restart\(\)"):
        list(ask(server, strategy=Continuation(), live_reasoning=True))


@pytest.mark.parametrize(
    "text",
    [WHOLE, JAPANESE, "\n\n# Ferry\n\n- leaves at nine\n- is late."],
    ids=["prose", "cjk", "list"],
)
def test_continuation_joins_at_every_piece(text):
    styles = [(Continuation(), {"continuation": "obey"}), (Continuation(prefill=True), {})]
    styles += [(Continuation(), {"continuation": "restart"})]
    for strategy, behaviour in styles:
        with FakeModel(text, **behaviour) as model:
            pieces = len(list(ask(model, {"temperature": 0})))
            for n in range(pieces):
                with FlakyProxy(model.url, [Cut(events=n + 2)]) as proxy:
                    reply = ask(proxy, {"temperature": 0}, strategy=strategy)
                    assert "".join(reply) == text
                    assert len(reply.recoveries) <= (1 if strategy.prefill else 2)


def test_echoed_prefill_is_dropped(script):
    assert "".join(ask(script(says(START, LLAMA), finishes(WHOLE)))) == WHOLE


@pytest.mark.parametrize(("headers", "tail"), [(LLAMA, ""), (None, "not talk in class today.")])
def test_restart_tells_a_refrain_from_a_second_start(script, headers, tail):
    line = "I will not talk in class today."
    doubtful = says(line, headers), finishes(f"{tail}\n{line}\n{line}")
    for whole in ("\n".join([line] * 3), f"{line} I promise."):
        assert "".join(ask(script(*doubtful, finishes(whole)))) == whole


def test_trailing_whitespace_is_not_sent_and_not_doubled(script):
    server = script(says(START + " ", LLAMA), finishes(REST))
    assert "".join(ask(server)) == WHOLE
    assert bodies(server)[1]["messages"][-1]["content"] == START


def test_text_of_only_whitespace_is_asked_for_again(script):
    server = script(says("\n\n"), finishes("\n\n" + OTHER))
    assert "".join(ask(server)) == "\n\n" + OTHER
    assert server.requests[1].body == server.requests[0].body


@pytest.mark.parametrize("key", ["max_tokens", "max_completion_tokens"])
def test_token_limit_is_lowered_by_all_that_was_delivered(script, key):
    server = script(says(START, LLAMA), says(" and its"), finishes(" lamps shiver." + LATER))
    assert "".join(ask(server, {key: 100})) == WHOLE
    assert [body[key] for body in bodies(server)] == [100, 92, 90]


@pytest.mark.parametrize("delivered", [3, 16, 31, 32])
def test_repeated_tail_does_not_use_up_the_callers_limit(delivered):
    with FakeModel() as model, FlakyProxy(model.url, [Cut(events=1 + delivered)]) as proxy:
        reply = ask(proxy, {"max_tokens": 32})
        pieces = list(reply)
    assert model.text.startswith("".join(pieces))
    assert (reply.finish_reason, reply.spliced) == ("length", True)
    assert 32 <= len(pieces) <= 38


def test_no_limit_is_added_and_a_restart_keeps_its_own(script):
    server = script(says(START), finishes(TAIL + REST), says(START), finishes(WHOLE))
    assert "".join(ask(server)) == "".join(ask(server, {"max_tokens": 50, "seed": 1})) == WHOLE
    assert [body.get("max_tokens") for body in bodies(server)] == [None, None, 50, 50]


def test_continuation_is_pinned_to_the_model_that_answered(script):
    server = script(says(START, model="m-2026"), finishes(TAIL + REST))
    assert "".join(ask(server)) == WHOLE
    assert [body["model"] for body in bodies(server)] == ["m", "m-2026"]


@pytest.mark.parametrize("refusal", [refuses(404), refuses(400, "No model m-2026.")])
def test_pin_that_the_server_rejects_is_removed(script, refusal):
    server = script(says(START, LLAMA, model="m-2026"), refusal, finishes(REST))
    reply = ask(server, max_generations=1)
    assert ("".join(reply), ways(reply)) == (WHOLE, ["Continuation prefill"] * 2)
    assert [body["model"] for body in bodies(server)] == ["m", "m-2026", "m"]


def test_pin_is_removed_only_once(script):
    reply = ask(script(says(START, model="m-2026"), refuses(404), refuses(404)))
    assert until_error(reply, HTTPStatusError)[0] == START


def test_added_seed_makes_a_sampled_reply_restart_exactly():
    with FakeModel() as model, FlakyProxy(model.url, [Cut(events=9)]) as proxy:
        strategy = Auto(seed=True)
        reply = ask(proxy, strategy=strategy)
        assert ("".join(reply), ways(reply), reply.spliced) == (model.text, ["Restart"], False)
        ask(proxy, strategy=strategy).read()
        ask(proxy, {"seed": 0}, strategy=strategy).read()
        first, again, other, own = [body["seed"] for body in bodies(model)]
        assert (first == again != other, own) == (True, 0)


def test_prompt_can_be_replaced(script):
    server = script(says(START), finishes(TAIL + REST))
    assert "".join(ask(server, strategy=Continuation(prompt='{"from": "{tail}"}'))) == WHOLE
    assert bodies(server)[1]["messages"][-1]["content"] == f'{{"from": "{TAIL}"}}'


def test_build_makes_the_request_from_a_copy_of_the_first(script):
    def build(body, text):
        body["prefix"] = body.get("prefix", "") + text
        return body

    server = script(says(START), says(" and"), finishes(" its lamps shiver." + LATER))
    reply = ask(server, {"max_tokens": 20}, strategy=Continuation(build=build))
    assert ("".join(reply), reply.spliced) == (WHOLE, True)
    expected = {"messages": MESSAGES, "max_tokens": 11, "prefix": START + " and"}
    assert bodies(server)[2] == {"model": "m", "stream": True, **expected}


def test_build_that_returns_nothing_is_named(script):
    reply = ask(script(says(START)), strategy=Continuation(build=lambda body, text: None))
    _, error = until_error(reply, UsageError)
    assert ("build=" in str(error), error.partial) == (True, START)


def test_users_own_strategy_moves_to_a_spare_server(script):
    spare = script(finishes(WHOLE))

    class Spare(Strategy):
        def start(self, source):
            return NoResume()

        def can_regenerate(self, traits):
            return not traits.side_effects

        def regenerate(self, draft):
            return Regeneration("Spare", replace(draft.request, url=spare.url), seams.exact)

    reply = ask(script(says(START)), strategy=Spare())
    assert ("".join(reply), ways(reply), reply.spliced) == (WHOLE, ["Spare"], False)
