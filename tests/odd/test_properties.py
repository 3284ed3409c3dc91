"""A valid stream with random oddities and a random cut gives the right reply or a typed error."""

import copy
import random

import pytest

from resumable import StreamError, dialects
from resumable.wire.event import Event
from tests.odd import readers
from tests.odd.formats import (
    DONE,
    FORMATS,
    Anthropic,
    Chat,
    Completions,
    Gemini,
    Ollama,
    Responses,
    data_of,
    encode,
)
from tests.odd.rows import THOROUGH, same_again
from tests.odd.stage import Sent, views_of

SEEDS = 400 if THOROUGH else 20
WORDS = ["The", "ferry", "leaves", "at", "nine", "0", "42", "Zoë", "🌲", "ha", "ha", '"{"', "\n"]
CALLS = [("f", '{"a": 1}'), ("f", '{"a": {"a": "🌲"}}'), ("g", '{"b": [2, {}]}'), ("g", "{}")]


def objects(value):
    """Every JSON object in this value."""
    if isinstance(value, dict):
        yield value
    for member in value.values() if isinstance(value, dict) else value:
        if isinstance(member, dict | list):
            yield from objects(member)


def fragments(events):
    return [call for o in objects(events) for call in o.get("tool_calls") or ()]


def noise(dice, form, events):
    for _ in range(3):
        extra = dice.choice([None, {"type": "ping"}, {"type": "billing"}, {"choices": [None]}])
        if form in (Chat, Anthropic, Responses) or extra is None or "type" in extra:
            # A body of unknown events alone may be in another format, and is rightly handed on.
            events.insert(dice.randrange(1, len(events)), extra)


def numbers(dice, form, events):
    for holder in objects(events):
        for key in holder.keys() & {"content", "text", "delta"}:
            if isinstance(holder[key], str) and holder[key] in ("0", "42"):
                holder[key] = int(holder[key])


def nulls(dice, form, events):
    for holder in list(objects([e for e in events if dice.random() < 0.5])):
        if holder.keys() & {"choices", "candidates", "delta", "message"}:
            holder.update({key: holder.get(key) for key in ("error", "usage")})


def choice_indexes(dice, form, events):
    for holder in objects(events):
        for choice in filter(None, holder.get("choices") or holder.get("candidates") or ()):
            choice["index"] = dice.choice([0, 1, 7, None])


def new_ids(dice, form, events):
    for event in filter(lambda event: isinstance(event, dict), events):
        for key in event.keys() & {"id", "responseId", "item_id"}:
            event[key] = f"id{dice.random()}"


def roles(dice, form, events):
    for choice in objects(events):
        if "index" in choice and isinstance(choice.get("delta"), dict) and form is Chat:
            choice["delta"]["role"] = "assistant"


def reasons(dice, form, events):
    for holder in objects(events) if form is Gemini else ():
        for candidate in holder.get("candidates", ()):
            candidate.setdefault("finishReason", "STOP")


def call_keys(dice, form, events):
    index, id_, name = (dice.choice(["as is", "none", "same", "each"]) for _ in range(3))
    latest = ""
    for number, part in enumerate(fragments(events) if form is Chat else ()):
        latest = part["function"].get("name") or latest
        part.update({"none": {"index": None}, "same": {"index": 0}}.get(index, {}))
        part.update({"none": {"id": None}, "each": {"id": f"n{number}"}}.get(id_, {}))
        if name == "each" and id_ != "none":
            part["function"]["name"] = latest


def cumulative(dice, form, events):
    so_far = ""
    for function in (part["function"] for part in fragments(events) if form is Chat):
        so_far = function["arguments"] = (
            so_far + function["arguments"] if function["arguments"] else ""
        )


def fewer_closings(dice, form, events):
    if form is Responses:
        events[-1]["response"]["output"] = []
    elif form.marker and events[-1] == form.marker[0]:
        events.pop()


ODDITIES = (
    call_keys,
    cumulative,
    roles,
    reasons,
    numbers,
    nulls,
    choice_indexes,
    new_ids,
    fewer_closings,
    noise,
)


def generation(dice, form, name, pieces, calls):
    one = form(name)
    events = [*one.begin(), *(one.piece(piece) for piece in pieces)]
    one.text = joined(pieces)
    events += [event for call in calls for event in one.call(*call)]
    return copy.deepcopy([*events, *one.finish(one.stop), *one.marker])


def joined(pieces):
    return "".join(pieces).encode("utf-16", "surrogatepass").decode("utf-16")


def draw(dice, form):
    """A reply's text and calls, and a function that writes an odd generation of it."""
    pieces = [p for word in dice.choices(WORDS, k=dice.randrange(1, 9)) for p in (" ", word)][1:]
    if dice.random() < 0.3:
        pieces += ["\ud83d", "\ude00", "."]
    calls = dice.choices(CALLS, k=dice.choice([0, 0, 1, 2])) if form.has_calls else []
    oddities = [oddity for oddity in ODDITIES if dice.random() < 0.3]

    def write(name):
        events = generation(dice, form, name, pieces, calls)
        for oddity in oddities:
            oddity(dice, form, events)
        return events

    return joined(pieces), calls, write, oddities


def broken(dice, form, write, oddities):
    """The first response, which breaks off in one of the ways that servers and proxies have."""
    events = write("a")
    start = events[: dice.randrange(len(events))]
    ways = [
        Sent(events, "cut", drop=dice.randrange(len(encode(form.dialect, events)))),
        Sent([*start, {"error": {"type": "overloaded_error"}}, *form.marker]),
    ]
    # With a reason on each chunk, a tidy end between two chunks cannot be told from the real one.
    if reasons not in oddities or form is not Gemini:
        ways += [
            Sent(start),
            Sent(start if form.binary else [*start, DONE]),
            Sent(start + form().finish(form.failed)[-1:]),
        ]
        ways.append(Sent(events, drop=dice.randrange(len(encode(form.dialect, events)))))
    # A second generation shows only by its opening or its id.
    if form in (Anthropic, Responses) or not (form is Ollama or new_ids in oddities):
        ways.append(Sent(start + write("b")))
    way = dice.choice(ways)
    way.content_type = dice.choice(["as usual", "as usual", "text/plain", None])
    return way


@pytest.mark.parametrize("form", FORMATS)
def test_odd_stream_with_a_cut_gives_the_right_reply_or_a_typed_error(stage, form):
    errors = 0
    for seed in range(SEEDS):
        dice = random.Random(f"{form.dialect} {seed}")
        text, calls, write, oddities = draw(dice, form)
        stage.play(form.dialect, broken(dice, form, write, oddities), write("c"))
        seen = stage.view(view := dice.choice(views_of(form.dialect)), same_again(form.dialect))
        where = seed, view, [oddity.__name__ for oddity in oddities], seen.error
        errors += bool(seen.error)
        assert text.startswith(seen.text) if seen.error else seen.text == text, where
        if seen.reply:
            made = readers.parsed((call.name, call.arguments) for call in seen.reply.tool_calls)
            assert made == ([] if seen.error else readers.parsed(calls)), where
    assert errors <= SEEDS // 10  # An error is allowed, but it is the last resort.


STATE = ("finished", "ended", "finish_reason", "usage", "generation", "model", "cursor", "calls")


def parse(form, reads, quick):
    """All that a reader can learn from a parser."""
    parser, frames, runs = dialects.choose("", form.dialect).parser({}), [], 0
    try:
        for events in reads:
            at = 0
            while at < len(events) and not parser.ended:
                run = quick and parser.more_text and parser.read_run(events, at)
                read = run.frames() if run else [parser.read(events[at])]
                at, runs = at + len(read), runs + bool(run)
                for f in filter(None, read):
                    frames.append((f.event, f.texts, f.blocks, f.opens, f.renamed, f.thinking))
    except (StreamError, ValueError, TypeError, AttributeError) as error:
        frames.append(type(error))
    return (frames, [getattr(parser, name) for name in STATE], parser.may_linger), runs


EXTRAS = {
    "usage": {"tokens": 1},
    "error": "Down.",
    "finish_reason": "stop",
    "role": "assistant",
    "id": "z",
    "model": "z",
    "reasoning": "Hm.",
    "thinking": "Hm.",
    "refusal": "No.",
    "text": "!",
    "done": True,
    "type": "error",
    "object": "error",
    "partial_json": "{",
    "sequence_number": 3,
    "tool_calls": [{"function": {"name": "f"}}],
    "x_groq": {"error": "Down."},
    "content": "!",
    "response": "!",
    "delta": {"content": "!"},
    "message": {"content": "!"},
}


@pytest.mark.parametrize("form", [Chat, Completions, Anthropic, Responses, Ollama])
def test_quick_path_gives_what_the_slow_path_gives_however_reads_are_split(form):
    quick_runs = 0
    for seed in range(SEEDS * 5):
        dice = random.Random(f"{form.dialect} {seed}")
        write = draw(dice, form)[2]
        values = write("a")[: dice.randrange(30)] + write(dice.choice("ab"))
        for holder in dice.choices(list(objects(values)), k=dice.randrange(4)):
            holder.update([dice.choice(list(EXTRAS.items()))])
        names = dice.choices(["message", "ping", "error"], [60, 1, 0.3], k=len(values))
        events = [Event(data_of(value), name) for value, name in zip(values, names, strict=True)]
        cuts = sorted(dice.choices(range(len(events)), k=dice.randrange(8)))
        reads = [events[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
        (quick, runs), (slow, none) = parse(form, reads, True), parse(form, [events], False)
        assert (quick, none) == (slow, 0), seed
        quick_runs += runs
    assert quick_runs > SEEDS
