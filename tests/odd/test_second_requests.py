"""A second request is safe, and consistent with the first."""

from urllib.parse import parse_qs, urlsplit

import pytest
import tenacity

import resumable
from resumable import HTTPStatusError, NotResumableError, RetriesExhaustedError
from tests.odd import readers
from tests.odd.formats import FORMATS, Anthropic, Chat, Gemini, Responses
from tests.odd.rows import Row, check, table
from tests.odd.stage import OWN_VIEWS, cut, refusal
from tests.replies.support import LATER

START = "The night ferry leaves the harbour at nine,"
WHOLE = START + " and its lamps shiver."
TAIL = "leaves the harbour at nine, and its lamps shiver."
MCP = {"type": "mcp", "server_label": "s"}


def typed(kinds):
    return [{"tools": [{"type": kind}]} for kind in kinds.split()]


def keyed(keys):
    return [{"tools": [{key: {}}]} for key in keys.split()]


def added(definition):
    block = {"type": "tool_addition", "tool": {"definition": definition}}
    return {"messages": [{"role": "user", "content": [block]}]}


SAFE = {
    Responses: [
        *typed("""function custom namespace computer computer_use_preview local_shell apply_patch
            web_search web_search_preview file_search clock tool_search video_read"""),
        {"tools": [{"type": "shell", "environment": {"type": "local"}}]},
        {"tools": [{"type": "tool_search", "execution": "client"}]},
        {"input": [{"type": "additional_tools", "tools": [{"type": "function", "name": "f"}]}]},
    ],
    Chat: [
        *typed("""openrouter:apply_patch openrouter:web_search openrouter:web_fetch browser_search
            openrouter:datetime openrouter:tool_search openrouter:experimental__search_models
            openrouter:fusion document_library web_search"""),
        *({key: {"a": 1}} for key in ("web_search_options", "data_sources", "search_parameters")),
        *(
            {"plugins": [{"id": name}]}
            for name in ("web", "fusion", "response-healing", "file-parser")
        ),
        *({"model": model} for model in ("vendor/big:online", "sonar-pro")),
    ],
    Anthropic: [
        *typed("""custom bash_20250124 text_editor_20250728 computer_20250124 memory_20250818
            browser_toolset_20260801 wait_20260101 web_search_20250305 web_fetch_20250910
            tool_search_tool_regex_20251119 advisor_20260301"""),
        {"tools": [{"name": "f", "input_schema": {}}]},
        added({"name": "f", "input_schema": {}}),
    ],
    Gemini: keyed("""functionDeclarations function_declarations computerUse googleSearch retrieval
        google_search_retrieval enterpriseWebSearch parallelAiSearch exaAiSearch urlContext
        fileSearch googleMaps"""),
}
WRITING = {
    Responses: [
        *typed("mcp code_interpreter image_generation programmatic_tool_calling shell a_new_tool"),
        {"tools": [{"type": "namespace", "tools": [MCP]}]},
        {"input": [{"type": "additional_tools", "role": "developer", "tools": [MCP]}]},
        {"input": [{"type": "tool_search_output", "tools": [MCP]}]},
        {"prompt": {"id": "p"}},
        {"conversation": "c"},
    ],
    Chat: [
        *typed("""openrouter:shell openrouter:bash openrouter:files openrouter:image_generation
            openrouter:subagent openrouter:advisor code_interpreter connector"""),
        *(
            {"model": model}
            for model in ("groq/compound", "groq/groq/compound-mini", "compound-beta")
        ),
        *({"model": model} for model in ("@preset/mine", "vendor/big@preset/mine")),
        {"models": ["m", "groq/compound"]},
        {"compound_custom": {"tools": {}}},
        {"plugins": [{"id": "a-new-plugin"}]},
    ],
    Anthropic: [
        *typed("code_execution_20250825 mcp_toolset"),
        added({"type": "code_execution_20250825", "name": "code_execution"}),
        {"mcp_servers": [{"name": "s"}]},
        {"container": "c"},
        {"thread": {"type": "continue", "previous_message_id": "m"}},
    ],
    Gemini: [
        *keyed("codeExecution code_execution mcpServers"),
        {"tools": [{"googleSearch": {}, "codeExecution": {}}]},
        {"cachedContent": "x"},
        {"cached_content": "x"},
    ],
}


def tool_rows(bodies, **right):
    """The rule is the same in every view, so only the last body of a dialect runs in all."""
    for form, listed in bodies.items():
        for body in listed:
            views = {} if body is listed[-1] else {"views": ("read",)}
            responses = [cut(form().start(START)), form("b").whole(WHOLE)]
            yield Row(str(body)[:70], form.dialect, responses, body=body, **right, **views)


@table(
    [
        *tool_rows(SAFE, text=WHOLE),
        *tool_rows(WRITING, text=START, error=NotResumableError, requests=1),
    ]
)
def test_request_is_sent_again_only_if_no_tool_may_write(stage, row):
    check(stage, row)


ENVOY = "upstream connect error or disconnect/reset before headers. "
SPENT = {"error": {"type": "usage_limit_reached"}}
STATUSES = [
    # The answer, whether it is transient, and whether it shows that nothing ran.
    (refusal(503, "Busy."), True, True),
    (refusal(503, ENVOY + "reset reason: connection termination"), True, False),
    (refusal(503, ENVOY + "reset reason: remote reset"), True, False),
    (refusal(503, ENVOY + "reset reason: connection failure"), True, True),
    (refusal(503, ENVOY + "reset reason: remote connection failure"), True, True),
    (refusal(503, ENVOY + "retried and the latest reset reason: connection failure"), True, False),
    *((refusal(status, "Origin."), True, False) for status in (520, 522, 524)),
    *((refusal(status, "Origin."), True, True) for status in (521, 523)),
    (refusal(409, "Locked.", {"x-should-retry": "true"}), True, True),
    (refusal(409, "Locked."), False, True),
    (refusal(500, "Broken.", {"x-should-retry": "false"}), False, False),
    (refusal(429, SPENT), False, True),
]


@pytest.mark.parametrize(("answer", "transient", "refused"), STATUSES)
def test_status_is_tried_again_if_it_is_transient_and_that_is_safe(
    stage, answer, transient, refused
):
    for body, again in [({}, transient), ({"tools": [MCP]}, transient and refused)]:
        stage.play(Responses.dialect, answer, Responses().whole("Hi"))
        seen = stage.view("iteration", body)
        assert (seen.text, len(stage.requests)) == (("Hi", 2) if again else ("", 1))
        assert again or type(seen.error) is (NotResumableError if transient else HTTPStatusError)


def test_post_of_events_is_not_sent_again_after_a_proxys_reset(stage):
    stage.play(Chat.dialect, STATUSES[1][0], ["Hi"])
    with pytest.raises(NotResumableError):
        list(stage.client.events(stage.server.url, method="POST", json={}))
    assert len(stage.requests) == 1


RETRY_INFO = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "58.5s"}
WAIT = {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": [RETRY_INFO]}}


@pytest.mark.parametrize("answer", [refusal(429, WAIT), refusal(429, [WAIT]), [WAIT]])
def test_googles_delay_is_waited_out(stage, answer):
    stage.play(Gemini.dialect, answer, Gemini().whole("Hi"))
    waits = []
    assert stage.generate(retry=tenacity.Retrying(sleep=waits.append)).read() == "Hi"
    assert waits == [pytest.approx(58.5, abs=1)]


def continued(stage, form, body=None, first=None, then=TAIL, **options):
    """The request that follows a cut."""
    stage.play(form.dialect, cut(first or form().start(START)), form("b").whole(then))
    assert "".join(stage.generate(body, **options)) == WHOLE
    return stage.requests[1]


def from_model(model):
    return [event | {"model": model} for event in Chat().start(START)]


@pytest.mark.parametrize("strategy", [None, resumable.Continuation()])
@pytest.mark.parametrize(
    ("asked", "streamed", "again"),
    [
        ("vendor/big:nitro", "vendor/big", "vendor/big:nitro"),
        ("vendor/big:free:online", "vendor/big:free", "vendor/big:free:online"),
        ("big", "big-2026", "big-2026"),
    ],
)
def test_pin_keeps_the_models_suffix(stage, strategy, asked, streamed, again):
    request = continued(stage, Chat, {"model": asked}, from_model(streamed), strategy=strategy)
    assert request.json()["model"] == again


@pytest.mark.parametrize("asked", ["@preset/mine", "vendor/big@preset/mine"])
def test_pin_keeps_a_preset(stage, asked):
    strategy = resumable.Continuation()
    request = continued(stage, Chat, {"model": asked}, from_model("vendor/big"), strategy=strategy)
    assert request.json()["model"] == asked


def test_model_that_took_over_is_pinned(stage):
    opening, *rest = Anthropic().start(START)
    block = {"type": "fallback", "to": {"model": "other"}}
    first = [opening, {"type": "content_block_start", "index": 0, "content_block": block}, *rest]
    assert continued(stage, Anthropic, first=first).json()["model"] == "other"


def test_resumption_token_goes_only_with_the_unchanged_request(stage):
    body = {"resumption": {"type": "enabled", "token": "t"}}
    assert continued(stage, Anthropic, body, then=WHOLE).body == stage.requests[0].body


@pytest.mark.parametrize("key", ["responseFormat", "response_format"])
def test_geminis_response_format_is_structured(stage, key):
    body = {"generationConfig": {key: [{"text": {"mimeType": "APPLICATION_JSON"}}]}}
    stage.play(Gemini.dialect, cut(Gemini().start(START)), Gemini("b").whole(WHOLE))
    reply = stage.generate(body)
    assert ("".join(reply), [r.detail for r in reply.recoveries]) == (WHOLE, ["guided"])


@pytest.mark.parametrize(
    ("form", "limit", "budget", "least"),
    [
        (Chat, 2010, {"reasoning": {"max_tokens": 2000}}, 2001),
        (Chat, 2010, {"thinking": {"type": "enabled", "budget_tokens": 2000}}, 2001),
        (Chat, 1030, {"reasoning": {"effort": "low"}}, 1025),
        (Chat, 1030, {"reasoning": {"enabled": True}}, 1025),
        (Chat, 1030, {"reasoning_effort": "low"}, 1025),
        (Chat, 1500, {"reasoning": {"max_tokens": 2000}}, 1500),
        (Anthropic, 2010, {"thinking": {"type": "enabled", "budget_tokens": 2000}}, 2001),
    ],
)
def test_limit_is_never_lowered_to_the_reasoning_budget_or_raised(
    stage, form, limit, budget, least
):
    first = form().start("word " * 40 + START)
    stage.play(form.dialect, cut(first), form("b").whole(TAIL + LATER))
    assert "".join(stage.generate({"max_tokens": limit, **budget})).endswith(WHOLE + LATER)
    assert least <= stage.requests[1].json()["max_tokens"] <= limit


@pytest.mark.parametrize("form", [f for f in FORMATS if f.has_calls])
def test_idempotency_key_does_not_go_with_another_body(stage, form):
    request = continued(stage, form, headers={"Idempotency-Key": "k"})
    assert stage.requests[0].headers["Idempotency-Key"] == "k"
    assert "Idempotency-Key" not in request.headers


@pytest.mark.parametrize("view", OWN_VIEWS)
def test_every_get_of_a_job_repeats_include(stage, view):
    events = [e | {"sequence_number": n} for n, e in enumerate(Responses().whole(WHOLE))]
    result = refusal(200, events[-1]["response"])
    stage.play(
        Responses.dialect, cut(events[:5]), cut(events[5:7]), refusal(400, "Expired."), result
    )
    include = ["reasoning.encrypted_content", "message.output_text.logprobs"]
    assert stage.view(view, {"background": True, "include": include}).text == WHOLE
    queries = [parse_qs(urlsplit(request.url).query) for request in stage.requests[1:]]
    assert [query["include[]"] for query in queries] == [include] * 3


@pytest.mark.parametrize(("publisher", "form"), [("anthropic", Anthropic), ("mistralai", Chat)])
def test_vertex_speaks_its_publishers_dialect(stage, publisher, form):
    path = f"/v1/projects/p/locations/l/publishers/{publisher}/models/big@001:streamRawPredict"
    url, body = stage.server.url + path, {"messages": [], "stream": True}
    stage.play(form.dialect, cut(form().start(START)), form("b").whole(TAIL))
    assert "".join(stage.client.generate(url, json=body)) == WHOLE
    assert "model" not in stage.requests[1].json()
    stage.play(form.dialect, *stage.responses)
    with stage.drop_in.stream("POST", url, json=body) as response:
        assert readers.read(form.dialect, readers.payloads(response.read().decode())).text == WHOLE


def test_stop_never_counts_as_unset_and_the_error_says_what_works(stage):
    def read(stop):
        stage.play(Chat.dialect, *[refusal(503, "Busy.")] * 5, Chat().whole("Hi"))
        return stage.generate(retry=tenacity.Retrying(stop=stop, sleep=lambda _: None)).read()

    with pytest.raises(RetriesExhaustedError, match=r"stop_never.*stop=lambda state: False"):
        read(tenacity.stop_never)
    assert read(lambda state: False) == "Hi"
