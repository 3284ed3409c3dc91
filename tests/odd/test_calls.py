"""A tool call is released whole or not at all, and two calls never merge."""

from resumable import ProviderError
from tests.odd.formats import DONE, Anthropic, Chat, Gemini, Responses, block, block_delta
from tests.odd.rows import Row, check, table
from tests.odd.stage import OWN_VIEWS, VIEWS, cut

A, B = '{"a":1}', '{"b":2}'
F, G = ("f", A), ("g", B)


def part(arguments, name=None, **keys):
    return {**keys, "function": {"arguments": arguments} | ({"name": name} if name else {})}


def chat(name, parts, *calls, **options):
    chunks = [part if isinstance(part, list) else [part] for part in parts]
    events = [{"choices": [{"delta": {"tool_calls": chunk}}]} for chunk in chunks]
    end = {"choices": [{"delta": {}, "finish_reason": "tool_calls"}]}
    return Row(name, Chat.dialect, [[*events, end, DONE]], calls=list(calls), **options)


def opener(arguments, name="f", **keys):
    return part(arguments, name, **{"index": 0, "id": "a"} | keys)


def more(arguments, **keys):
    return part(arguments, **{"index": 0} | keys)


def second(arguments):
    return opener(arguments, "g", id="b", index=1)


BOTH = [opener(A), second(B)]
CHAT = [
    chat("no index or id", [part(A, "f"), part(B, "g")], F, G),
    chat(
        "no index or id, in pieces", [part('{"a"', "f"), part(":1}"), part("", "g"), part(B)], F, G
    ),
    chat("no index or id, one tool twice", [part(A, "f"), part(B, "f")], F, ("f", B)),
    chat("no index or id, one call twice", [part(A, "f"), part(A, "f")], F, F),
    chat(
        "no index",
        [
            part('{"a"', "f", id="a"),
            part('{"b"', "g", id="b"),
            part(":1}", id="a"),
            part(":2}", id="b"),
        ],
        F,
        G,
    ),
    chat("a shared index", [part(A, "f", index=0), part(B, "g", index=0)], F, G),
    chat(
        "a shared index, with ids", [opener(""), more(A), opener("", id="b"), more(B)], F, ("f", B)
    ),
    chat(
        "a shared index, no arguments",
        [opener(""), opener("", "g", id="b")],
        ("f", "{}"),
        ("g", "{}"),
    ),
    chat(
        "a shared index, no arguments or ids",
        [part("", "f", index=0), part(B, "g", index=0)],
        ("f", "{}"),
        G,
    ),
    chat("a shared id", [opener(A), opener(B, index=1)], F, ("f", B)),
    chat("a shared id and index", [opener(A), opener(B, "g")], F, G),
    chat("both shared, no arguments", [opener(""), opener("", "g")], ("f", "{}"), ("g", "{}")),
    chat("both shared, the first without arguments", [opener(""), opener(B, "g")], ("f", "{}"), G),
    chat("both shared, one call twice in a chunk", [[opener(A), opener(A)]], F, F),
    chat("both shared, twice in a chunk with no arguments", [[opener("")] * 2], *[("f", "{}")] * 2),
    chat("both shared, one call twice in pieces", [opener(""), more(A)] * 2, F, F),
    chat("both shared, in pieces", [opener(""), more(A), opener(""), more(B)], F, ("f", B)),
    chat("a call's pieces in one chunk", [[opener(""), opener('{"a":'), opener("1}")]], F),
    chat("a whole call again", [opener(A), opener(A)], F),
    chat("two whole calls again, in one chunk", [*BOTH, BOTH], F, G),
    chat("two whole calls again, a shared index", [[opener(A), opener(B, "g", id="b")]] * 2, F, G),
    chat("two closers with the names", [*BOTH, [opener(""), second("")]], F, G),
    chat(
        "two calls side by side, each piece with its name",
        [[opener(x), second(y)] for x, y in [("{", "{"), ('"a"', '"b"'), (":1}", ":2}")]],
        F,
        G,
    ),
    chat("pieces in one chunk, one a string", [[opener("{"), opener('"a"'), opener(":1}")]], F),
    chat("a closer with the name", [opener(""), more(A), opener("")], F),
    chat(
        "interleaved",
        [opener('{"a"'), opener('{"b"', "g", id="b", index=1), more(":1}"), more(":2}", index=1)],
        F,
        G,
    ),
    chat("an empty opener", [opener("{}"), more(A)], F),
    chat("an empty opener, then pieces", [opener("{}"), more('{"a"'), more(":1}")], F),
    chat("an empty closer", [opener(A), more("{}")], F),
    chat("cumulative", [opener('{"a"'), more(A)], F),
    chat("cumulative, with the name", [opener("{"), opener('{"a"'), opener(A), opener(A)], F),
    chat("a summary at the end", [opener('{"a"'), more(":1}"), opener(A)], F),
    chat("a nested start", [opener('{"a":'), more('{"a":'), more("1}}")], ("f", '{"a":{"a":1}}')),
    chat("a new id each time", [opener('{"a":'), opener("1}", id="b")], F),
    chat(
        "a new id each time, nested",
        [opener(""), opener('{"a":', id="b"), opener(B, id="c"), opener("}", id="d")],
        ("f", '{"a":{"b":2}}'),
    ),
    chat(
        "a new id at a nested object",
        [opener('{"a":'), opener(B, id="b"), opener("}", id="c")],
        ("f", '{"a":{"b":2}}'),
    ),
    chat("a new id each time, no name", [opener('{"a":'), more("1}", id="b")], F),
    chat("a new index each time", [opener('{"a":'), more("1}", index=1)], F),
    chat(
        "a name in pieces",
        [opener("", "get_"), part("", "time", index=0), more(A)],
        ("get_time", A),
    ),
    chat("a late name", [more('{"a":', id="a"), opener("1}")], F),
    chat(
        "empty ids and names",
        [opener('{"a":'), {"index": 0, "id": "", "function": {"name": "", "arguments": "1}"}}],
        F,
    ),
    chat("no function object", [{"index": 0, "id": "a", "name": "f", "arguments": A}], F),
    chat("null arguments", [opener(None), more(A), more(None)], F),
    chat("an object as arguments", [opener({"a": 1})], F),
    chat("a split character", [opener('{"a":"\ud83d'), more('\ude00"}')], ("f", '{"a":"😀"}')),
    *(
        chat(f"the model's own {bad}", [opener(bad)], ("f", bad), views=views)
        for bad, views in [
            ('{"a": one}', VIEWS),
            *((bad, ("read",)) for bad in ('{"a": "5" tall"}', '{"a":1} ok', "{'a': 1}", '"ls')),
        ]
    ),
    chat(
        "interleaved, with no index and one name",
        [
            part('{"a":', "f", id="a"),
            part('{"a":', "f", id="b"),
            part("1}", id="a"),
            part("2}", id="b"),
        ],
        error=ProviderError,
        views=OWN_VIEWS,
    ),
    chat(
        "a call that starts over",
        [opener('{"a"'), opener("", id="b"), more(B)],
        error=ProviderError,
        requests=2,
        views=OWN_VIEWS,
    ),
    chat("two objects for one name", [opener(A), more(B)], error=ProviderError, views=OWN_VIEWS),
]


def anthropic(name, events, *calls, reason="tool_use"):
    one = Anthropic()
    events = [one.begin()[0], *events, one.finish(reason)[-1], *one.marker]
    return Row(name, one.dialect, [events], calls=list(calls))


def tool_use(index, name, *pieces, given=None):
    deltas = [block_delta(index, type="input_json_delta", partial_json=piece) for piece in pieces]
    return [block(index, type="tool_use", id=name, name=name, input=given or {}), *deltas]


FALLBACK = {"type": "fallback", "to": {"model": "other"}}
VOID = {"type": "content_block_stop", "index": 0, "incomplete": True}
ANTHROPIC = [
    anthropic("a shared index", tool_use(0, "f", A) + tool_use(0, "g", B), F, G),
    anthropic("no index", tool_use(None, "f", '{"a"', ":1}") + tool_use(None, "g", B), F, G),
    anthropic("no index on the pieces", tool_use(1, "f") + tool_use(None, "f", A)[1:], F),
    anthropic(
        "pieces under another index", tool_use(1, "f") + tool_use(0, "f", '{"a"', ":1}")[1:], F
    ),
    anthropic("cumulative", tool_use(0, "f", '{"a"', A), F),
    anthropic("input in both places", tool_use(0, "f", '{"a"', ":1}", given={"a": 1}), F),
    anthropic(
        "a split character", tool_use(0, "f", '{"a":"\ud83d', '\ude00"}'), ("f", '{"a":"😀"}')
    ),
    anthropic(
        "a hosted tool's input",
        [
            block(0, type="server_tool_use", id="s", name="s"),
            *tool_use(0, "f", B)[1:],
            *tool_use(1, "f", A),
        ],
        F,
    ),
    anthropic(
        "an incomplete block",
        [*tool_use(0, "f", '{"a": 1'), VOID, block(0, **FALLBACK)],
        reason="end_turn",
    ),
    anthropic(
        "a call before a fallback",
        [*tool_use(0, "f", A), block(1, **FALLBACK), *tool_use(2, "g", B)],
        G,
    ),
]


def responses(name, change):
    events = Responses().whole("", [F, G])
    events[-1]["response"]["output"] = []
    return Row(
        name, Responses.dialect, [[e for n, e in enumerate(events) if change(n, e)]], calls=[F, G]
    )


def renamed(number, event):
    for holder, key in ((event, "item_id"), (event.get("item", {}), "id")):
        holder.update({key: f"id{number}"} if key in holder else {})
    return True


RESPONSES = [
    responses("a new item id each time", renamed),
    responses("no output index", lambda n, event: [event.pop("output_index", None)]),
    responses("a shared output index", lambda n, event: [event.update(output_index=0)]),
    responses("no openers", lambda n, event: not event["type"].endswith(".added")),
    responses("no closers", lambda n, event: not event["type"].endswith(".done")),
]


def vertex(*calls, reason="STOP"):
    one = Gemini()
    return [*(one.chunk({"functionCall": call}) for call in calls), *one.finish(reason)]


def arguments(path, goes_on=True, **value):
    return {"partialArgs": [{"jsonPath": path, **value}], "willContinue": goes_on}


BEGUN = {"name": "f", "willContinue": True}
X = arguments("$.a", stringValue="x")
VERTEX = [
    Row(name, Gemini.dialect, [events], calls=calls)
    for name, events, calls in [
        ("parts", vertex(BEGUN, X, {}), [("f", {"a": "x"})]),
        (
            "a name with the only item",
            vertex({"name": "f"} | X | {"willContinue": False}),
            [("f", {"a": "x"})],
        ),
        (
            "a string in pieces",
            vertex(BEGUN, X, arguments("$.a", False, stringValue="y")),
            [("f", {"a": "xy"})],
        ),
        (
            "paths and types",
            vertex(
                BEGUN,
                arguments("$.a.b[0].c", numberValue=0),
                arguments("$.a.b[1]", boolValue=False),
                arguments("$['d e']", nullValue="NULL_VALUE"),
                {},
            ),
            [("f", {"a": {"b": [{"c": 0}, False]}, "d e": None})],
        ),
        (
            "two calls in parts",
            vertex(BEGUN, X, {}, BEGUN | {"name": "g"}, {}),
            [("f", {"a": "x"}), ("g", {})],
        ),
        ("parts up to a limit", vertex(BEGUN, X, reason="MAX_TOKENS"), []),
    ]
] + [
    Row(name, Gemini.dialect, [first, Gemini("b").whole("", [F])], calls=[F])
    for name, first in [
        ("parts never closed", vertex(BEGUN, X)),
        ("parts and a cut", cut(vertex(BEGUN, X, {})[:-1])),
    ]
]


@table(CHAT + ANTHROPIC + RESPONSES + VERTEX)
def test_calls(stage, row):
    check(stage, row)
