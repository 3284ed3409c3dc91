"""The oracle must be able to say "wrong". Run with `pytest tests/benchmarks/models`."""

import pytest

from tests.benchmarks.models.oracle import Trial, fault
from tests.benchmarks.models.recorder import Generation

ASK = [{"role": "user", "content": "Go."}]


def trial(form, old, new, text, finish="stop", **refusal):
    turn = [{"role": "assistant", "content": old.rstrip()}]
    added = {"whole": [], "prefill": turn, "prompt": turn + ASK}[form]
    first = Generation({"messages": ASK}, [old])
    last = Generation({"messages": ASK + added}, [new], finish)
    return Trial([first, last], text, **refusal)


@pytest.mark.parametrize(
    ("form", "old", "new", "right", "wrong"),
    [
        ("whole", "a b", "a b c", "a b c", ["a b", "a ba b c", "a b c c", "a b  c"]),
        ("prefill", "a b", " c d", "a b c d", ["a b d", "a bc d", "a b c", "a b b c d"]),
        ("prefill", "a b ", " c", "a b c", ["a bc", "a b c c"]),
        ("prefill", "if a:\n  ", "\n    b", "if a:\n    b", ["if a:\n  b", "if a:\n      b"]),
        ("prompt", "a b c", "...b c d", "a b c d", ["a b c...b c d", "a b c c d", "a b c"]),
        ("prompt", "a b c", "a b c d", "a b c d", ["a b ca b c d"]),
    ],
)
def test_only_the_models_own_text_is_right(form, old, new, right, wrong):
    assert fault(trial(form, old, new, right)) is None
    assert all(fault(trial(form, old, new, text)) for text in wrong)


@pytest.mark.parametrize(
    "case",
    [
        ("whole", "a b", "x y c", "a b c"),
        ("whole", "a b", "a b c", "a b c", None),
        ("prefill", "in ", "to", "in to"),
        ("prefill", "a\n    ", "\n  b", "a\n    b"),
        ("prompt", "a b", "Sure! c", "a bSure! c"),
        ("prompt", "a b", "a b", "a b", "length"),
    ],
)
def test_a_bad_join_or_an_early_end_is_wrong(case):
    assert fault(trial(*case))


def test_a_refusal_must_hold_what_arrived():
    assert fault(trial("prompt", "a b", "x", "a b", error="Diverged", partial="a b")) is None
    assert fault(trial("prompt", "a b", "x", "a b", error="Diverged", partial="a"))
    assert fault(trial("prompt", "a b", "x", "a by", error="Diverged", partial="a by"))


def test_calls_must_be_the_last_generations_and_a_begun_one_must_come():
    begun = Generation({"messages": ASK}, calls={0: ["f", '{"a"']})
    called = Generation({"messages": ASK}, [], "tool_calls", {0: ["f", "{}"]})
    assert fault(Trial([begun, called], "", [["f", "{}"]])) is None
    assert fault(Trial([begun, called], "", [["f", '{"a"']]))
    assert fault(Trial([begun, Generation({"messages": ASK}, ["No."], "stop")], "No."))
