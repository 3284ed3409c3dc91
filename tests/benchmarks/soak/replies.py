"""Cases of replies, in every dialect and by every way of recovering."""

import json
from itertools import islice

import resumable
from resumable.testing._model.behaviour import _ASIDES, TEXT, _reword
from tests.benchmarks.soak.content import CALLS, REASONING, SPARE
from tests.benchmarks.soak.script import Wrong, check
from tests.dialects.assemblers import Message, assemble
from tests.dialects.support import PATHS, body_for

TEXTS = [_reword(TEXT, n) for n in range(len(_ASIDES))]
THOUGHTS = [_reword(REASONING, n) for n in range(len(_ASIDES))]
DOCUMENT = json.dumps({"story": TEXT, "pages": [1, 22, 333], "true": True}, ensure_ascii=False)
DOCUMENTS = [_reword(DOCUMENT, n) for n in range(len(_ASIDES))]
"""All that the fake model can say. At temperature 0 it says the first."""
MOST_FAULTS = 4
SHAPES = {
    "text": {},
    "reasoning": {"reasoning": REASONING},
    "tools": {"tool_calls": CALLS},
    "blocks": {"text_blocks": 3},
    "json": {"text": DOCUMENT},
}
WAYS = {"restart": 8, "prompt": 6, "prefill": 4, "read": 4, "background": 1, "dead end": 2}
FAILOVER_SHARE = 0.25
AS_JSON = {
    "openai_chat": {"response_format": {"type": "json_object"}},
    "openai_responses": {"text": {"format": {"type": "json_object"}}},
    "anthropic": {"output_config": {"format": {"type": "json_schema"}}},
    "gemini": {"generationConfig": {"responseMimeType": "application/json"}},
    "ollama": {"format": "json"},
}


def replies(client, url, script, directory):
    dice = script.dice
    way, dialect = dice.choices(list(WAYS), list(WAYS.values()))[0], dice.choice(list(PATHS))
    dialect = "openai_responses" if way == "background" else dialect
    shape = dice.choice(list(SHAPES))
    bare = dialect == "openai_completions"
    shape = "text" if bare else shape
    behaviour, extra, orders = dict(SHAPES[shape]), {}, _orders(script)
    if way == "restart":
        extra = _cold(dialect)
        if script.chance(0.2):  # Then counting events says nothing of progress.
            behaviour["rechunk"], orders = True, islice(orders, 2)
    elif way == "background":
        extra, orders = {"background": True}, _background_orders(script)
        script.setting["once"] = True
    elif way == "dead end":
        way, dialect, shape, behaviour, extra, orders = _dead_end(script, dialect)
    if way == "prompt":
        behaviour["prefill"] = "ignore"
    if shape == "json":
        for key, value in AS_JSON[dialect].items():
            extra[key] = extra[key] | value if key in extra else value
    if dialect != "gemini":  # What a probe has found is remembered by the model's name.
        extra["model"] = f"prefill-{behaviour.get('prefill')}"
    view = "read" if way == "read" else dice.choice(["pieces", "pieces", "events"])
    script.name = f"{dialect}, {shape}, {way}, {view}"
    script.setting["behaviour"] = behaviour
    wordings = slice(1 if way == "restart" else None)

    options = script.follow(orders)
    # With a fallback, the function for headers is also called to name an account, which skips an
    # order. A background job's orders hold only in their own sequence.
    if not script.expected and way != "background" and script.chance(FAILOVER_SHARE):
        # Both endpoints draw from one script, so each setback moves the reply to the other.
        script.name += ", failover"
        spare = resumable.Endpoint(url + SPARE + PATHS[dialect], headers=options["headers"])
        options = {"fallbacks": [spare], "auth": ("first", "secret"), **options}
    reply = client.generate(
        url + PATHS[dialect],
        json=body_for(dialect, shape, **extra),
        **options,
    )
    message = _take(reply, view, dialect)
    texts = DOCUMENTS if shape == "json" else TEXTS
    check(message.text in texts[wordings], f"The text is {message.text!r}.")
    thoughts = THOUGHTS[wordings] if shape == "reasoning" else [""]
    check(message.reasoning in thoughts, f"The reasoning is {message.reasoning!r}.")
    check(message.calls == (CALLS if shape == "tools" else []), f"The calls are {message.calls}.")
    check(reply.finish_reason and reply.text == message.text, "The reply disagrees with its view.")


def _take(reply, view, dialect):
    taken = []
    try:
        taken.extend(reply.events() if view == "events" else reply if view == "pieces" else ())
        text = reply.read() if view == "read" else None
    except resumable.StreamError as error:
        partial = error.partial
        check(
            any(text.startswith(partial) for text in TEXTS + DOCUMENTS),
            f"The partial is {partial!r}.",
        )
        check(view != "pieces" or partial.startswith("".join(taken)), "The partial lacks text.")
        raise
    if view != "events":
        calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
        return Message(text or "".join(taken), reply.reasoning, calls)
    try:
        return assemble(dialect, taken)
    except (AssertionError, LookupError, ValueError) as error:
        raise Wrong("The events are not one valid stream.") from error


def _orders(script):
    """Each may cost a generation. Those after a setback fall further on than any before."""
    dice = script.dice

    def endless():
        for place in sorted(dice.sample(range(24, 64, 8), MOST_FAULTS)):
            yield from script.setbacks(
                lambda: script.fault(events=dice.randint(0, 7)),
                lambda: {"failure": [dice.randint(0, 7), True]},
            )
            place += dice.randint(0, 2)
            yield (
                {"failure": [place - 4, True]} if script.chance(0.2) else script.fault(events=place)
            )

    return islice(endless(), MOST_FAULTS)


def _background_orders(script):
    yield from script.refusals()
    for _ in range(12):
        yield script.fault(events=script.dice.randint(6, 9))
        yield from script.setbacks()


def _dead_end(script, dialect):
    dice, cut = script.dice, [script.fault(events=script.dice.randint(20, 40))]
    way = dice.choice(["permanent error", "hosted tool", "disobedient"])
    talker = "anthropic" if dialect == "openai_completions" else dialect
    if way == "permanent error":
        script.expected = resumable.ProviderError
        # Ollama's errors carry no kind, so none is known to be permanent.
        dialect = "gemini" if dialect == "ollama" else dialect
        return way, dialect, "text", {}, {}, [{"failure": [dice.randint(0, 40), False]}]
    if way == "hosted tool":
        script.expected, script.setting["once"] = resumable.NotResumableError, True
        return way, "openai_responses", "text", {}, {"tools": [{"type": "code_interpreter"}]}, cut
    script.expected = resumable.DivergedError
    return way, talker, "text", {"continuation": "disobey", "prefill": "reject"}, {}, cut


def _cold(dialect):
    nested = {"gemini": "generationConfig", "ollama": "options"}.get(dialect)
    return {nested: {"temperature": 0}} if nested else {"temperature": 0}
