"""The seam rules, with plain values."""

import json
import random
from functools import partial
from pathlib import Path

import pytest

from resumable import DivergedError
from resumable.strategies.seams import MAX_OVERLAP, after_prefill, after_prompt, anchor, exact

PROSE = "The night ferry leaves the harbour at nine, and its lamps shiver on the water."
TEXTS = {
    "prose": PROSE,
    "japanese": "夜のフェリーは九時に港を出ます。少年はすべての乗客のために折り鶴を折っています。",
    "chinese": "夜班渡轮九点离开港口，灯光在水面上颤动。一个男孩正为每位乘客折纸鹤。",
    "code": "def is_prime(n):\n    if n < 2:\n        return False\n\n    return all_odd(n)\n",
    "table": "\n| Planet | Order |\n| --- | --- |\n| Mercury | 1 |\n| Venus | 2 |\n",
}
LINE = "I will not talk in class today."
RECORDED = Path(__file__).with_name("samples") / "continuations.jsonl"
"""What SmolLM2 wrote after real cuts. `dropped` (model-labelled) is null if there is no seam."""

after_echo = partial(after_prefill, echoes=True)


def join(seam, old, pieces, ending="stopped"):
    """Feed the pieces as they would stream in. A string is fed a character at a time."""
    whole, new = "".join(pieces), ""
    for piece in pieces:
        new += piece
        if (skip := seam(old, new, "open")) is not None:
            assert skip <= len(new)
            return old + whole[skip:]
    return old + whole[seam(old, whole, ending) :]


def split(text, dice):
    cuts = sorted(dice.sample(range(len(text) + 1), min(len(text), 12)))
    return list(filter(None, (text[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))))


@pytest.mark.parametrize("name", TEXTS)
def test_cut_at_any_character_is_joined_however_the_rest_is_split(name):
    text, dice = TEXTS[name], random.Random(1)
    for at in range(len(text) - len(text.lstrip()) + 1, len(text) + 1):
        old = text[:at]
        rest = text[len(old.rstrip()) :]
        for seam, new in [
            (exact, text),
            (after_prefill, rest),
            (after_echo, text),
            (after_prompt, anchor(old) + rest),
            (after_prompt, text),
        ]:
            assert join(seam, old, split(new, dice)) == text, (seam, at)


@pytest.mark.parametrize(
    "line", RECORDED.read_text(encoding="utf-8").splitlines(), ids=lambda _: ""
)
def test_recorded_continuation_is_joined_at_its_seam_or_refused(line):
    case = json.loads(line)
    old, deltas, dropped = case["delivered"], case["deltas"], case["dropped"]
    seam = after_prefill if case["form"] == "prefill" else after_prompt
    ending = "truncated" if case["finish_reason"] == "length" else "stopped"
    if dropped is None:
        with pytest.raises(DivergedError):
            join(seam, old, deltas, ending)
    else:
        assert join(seam, old, deltas, ending) == old + "".join(deltas)[len(dropped) :]


def test_text_of_few_words_is_never_joined_with_a_round_missing():
    dice, joined = random.Random(2), 0
    for _ in range(400):
        lines = dice.choices([LINE, "one two three four five", "na na", "| a | b |"], k=2)
        text = "\n".join(dice.choices(lines, k=8)) + "\nThe end."
        old = text[: dice.randrange(1, len(text))]
        rest = text[len(old.rstrip()) :]
        for seam, new in [(after_prefill, rest), (after_prompt, anchor(old) + rest)]:
            try:
                assert join(seam, old, split(new, dice)) == text
                joined += 1
            except DivergedError:
                pass
    assert joined > 500


@pytest.mark.parametrize(
    ("seam", "old", "new"),
    [
        (after_prefill, LINE, f"\n{LINE}"),
        (after_prefill, f" {LINE}", f" {LINE} {LINE}"),
        (after_prefill, f"{LINE}\n{LINE}\n", f"{LINE}\n{LINE}"),
        (after_prompt, "one two three four five\n" * 3, "one two three four five\n" * 5),
        (after_prompt, f"Lines:\n{LINE}\n{LINE}", f"class today.\n{LINE}\n{LINE}"),
        (after_prompt, f"Lines:\n{LINE}", f"{LINE}\n{LINE}"),
    ],
)
def test_seam_in_a_refrain_is_ambiguous(seam, old, new):
    with pytest.raises(DivergedError, match="ambiguous"):
        join(seam, old, new)


def test_restart_is_compared_to_the_last_character():
    with pytest.raises(DivergedError, match=f"character {len(PROSE) - 1} "):
        join(exact, PROSE, PROSE[:-1] + "!")


@pytest.mark.parametrize("seam", [exact, after_prefill, after_prompt])
@pytest.mark.parametrize("ending", ["stopped", "truncated"])
def test_restart_that_finishes_before_the_cut_has_diverged(seam, ending):
    with pytest.raises(DivergedError, match="finished after 30 of"):
        join(seam, PROSE, PROSE[:30], ending)


@pytest.mark.parametrize("seam", [after_prefill, after_prompt])
def test_start_over_that_then_differs_has_diverged(seam):
    with pytest.raises(DivergedError, match="differs"):
        join(seam, PROSE, "The night ferry leaves the port.")


def test_short_prefill_is_not_taken_for_a_restart_unless_the_server_echoes():
    assert join(after_prefill, "#", "# Title") == "## Title"
    assert join(after_echo, "#", "# Title") == "# Title"
    text = TEXTS["japanese"]
    assert join(after_prefill, text[:23], text) == text[:23] + text
    assert join(after_prefill, text[:24], text) == text


def test_prefill_trims_nothing_but_its_trailing_whitespace():
    assert join(after_prefill, "It was very", " very cold") == "It was very very cold"
    assert join(after_prefill, "if x:\n  ", "\n    y") == "if x:\n    y"
    assert join(after_prefill, "Steps: ", "\n- mix") == "Steps: \n- mix"
    assert join(after_prefill, "Steps:\n\n", "\n- mix") == "Steps:\n\n- mix"
    assert join(after_prefill, "\n", "Steps") == "\nSteps"


@pytest.mark.parametrize(
    ("space", "rest"),
    [(" ", "to"), ("\n", " mix"), ("\n        ", "\n    x"), ("\n\n    ", "\n    x")],
    ids=["same word", "same line", "shallower", "doubled indent"],
)
def test_whitespace_that_comes_back_with_another_meaning_has_diverged(space, rest):
    said = "It was delivered by hand in"
    for seam, new in [(after_prefill, rest), (after_prompt, anchor(said) + rest)]:
        with pytest.raises(DivergedError, match="split a word or change an indent"):
            join(seam, said + space, new)


@pytest.mark.parametrize("lead", ["...", " … ", "\n\n"])
def test_dots_and_whitespace_before_the_tail_are_skipped(lead):
    assert join(after_prompt, PROSE[:42], lead + PROSE[16:]) == PROSE


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (PROSE[:42], PROSE[42:]),
        (PROSE[:42], "Sure! " + PROSE[16:]),
        (PROSE[:42], PROSE[31:]),
        (PROSE[:42], ""),
        ("| Planet | Order |\n| :----- | ----: |", "| :----- | ----: |\n| Mars |"),
        (PROSE[:43] + " ", PROSE[16:43] + "000"),
    ],
    ids=["no tail", "preamble", "11 characters", "empty", "no letters", "word goes on"],
)
def test_prompt_without_a_clear_overlap_is_refused(old, new):
    with pytest.raises(DivergedError):
        join(after_prompt, old, new)


def test_continuation_that_adds_nothing_ends_only_a_whole_sentence():
    assert join(after_prompt, PROSE, anchor(PROSE)) == PROSE
    with pytest.raises(DivergedError, match="added nothing"):
        join(after_prompt, PROSE[:42], PROSE[16:42] + "\n")


@pytest.mark.parametrize(
    ("seam", "new"), [(after_prompt, anchor(PROSE)), (after_prompt, PROSE), (after_prefill, PROSE)]
)
def test_repeat_that_uses_up_the_token_limit_is_not_the_end(seam, new):
    with pytest.raises(DivergedError, match="added nothing"):
        join(seam, PROSE, new, "truncated")


def test_text_is_held_only_while_it_could_be_the_tail():
    assert after_prompt(PROSE, "shiver on the wat", "open") is None
    assert after_prompt(PROSE, "lamps shiver on the water. Z", "open") == 26
    with pytest.raises(DivergedError):
        after_prompt(PROSE, "Q", "open")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (PROSE + " \n", "lamps shiver on the water."),
        ("Count with me: a b c d e f g", "a b c d e f g"),
        ("The", "The"),
        (TEXTS["chinese"], "男孩正为每位乘客折纸鹤。"),
        ("x" * 1000, "x" * MAX_OVERLAP),
    ],
    ids=["five words", "short words", "all of it", "no spaces", "one long word"],
)
def test_anchor_is_five_words_and_long_enough_to_be_accepted(text, expected):
    assert anchor(text) == expected
