"""What a recovered reply hands back is good as the next turn's input, under each vendor's SDK."""

import json
from contextlib import ExitStack
from functools import partial

import anthropic
import httpx2
import openai
import pytest
from google import genai
from langchain_core.messages import HumanMessage, ToolMessage
from langchain_openai import ChatOpenAI

import resumable
from resumable.integrations.sdk import http_client
from tests.dialects.strict import TURNS, StrictModel
from tests.dialects.support import ALL_PATHS, ASK, NO_WAIT, body_for
from tests.integrations.support import TLS

SCHEMA = {"type": "object", "properties": {}}
NAMES = ("weather", "time")
FUNCTIONS = [{"type": "function", "name": name, "parameters": SCHEMA} for name in NAMES]
CHAT_PATH, RESPONSES_PATH = "/v1/chat/completions", "/v1/responses"


def chat_loop(url, http, model):
    client, messages = openai.OpenAI(base_url=f"{url}/v1", **http), list(ASK)
    tools = [{"type": "function", "function": {"name": name, "strict": True}} for name in NAMES]
    while True:
        with client.chat.completions.stream(model=model, messages=messages, tools=tools) as stream:
            message = stream.get_final_completion().choices[0].message
        calls = message.tool_calls or []
        yield message.content, [(c.function.name, json.loads(c.function.arguments)) for c in calls]
        messages.append(message.to_dict())
        messages += [{"role": "tool", "tool_call_id": c.id, "content": "Done."} for c in calls]


def responses_loop(url, http, **options):
    client, items = openai.OpenAI(base_url=f"{url}/v1", **http), list(ASK)
    while True:
        with client.responses.stream(
            model="gpt-5", input=items, tools=FUNCTIONS, **options
        ) as stream:
            response = stream.get_final_response()
        calls = [item for item in response.output if item.type == "function_call"]
        yield response.output_text, [(call.name, json.loads(call.arguments)) for call in calls]
        items += response.output
        items += [
            {"type": "function_call_output", "call_id": call.call_id, "output": "Done."}
            for call in calls
        ]


def langchain_loop(url, http):
    """It takes each item from that item's own events, and not from the final response."""
    model = ChatOpenAI(base_url=f"{url}/v1", model="gpt-5", use_responses_api=True, **http)
    model, messages = model.bind_tools(FUNCTIONS), [HumanMessage("Tell me a story.")]
    while True:
        first, *rest = model.stream(messages)
        message = sum(rest, first)
        yield message.text, [(call["name"], call["args"]) for call in message.tool_calls]
        messages += [
            message,
            *(ToolMessage("Done.", tool_call_id=c["id"]) for c in message.tool_calls),
        ]


def claude_loop(url, http):
    client, messages = anthropic.Anthropic(base_url=url, **http), list(ASK)
    asked = {"model": "claude-opus-5-6", "max_tokens": 900, "thinking": {"type": "adaptive"}}
    tools = [{"name": name, "input_schema": SCHEMA} for name in NAMES]
    while True:
        with client.messages.stream(messages=messages, tools=tools, **asked) as stream:
            blocks = stream.get_final_message().content
        calls = [block for block in blocks if block.type == "tool_use"]
        text = "".join(block.text for block in blocks if block.type == "text")
        yield text, [(call.name, call.input) for call in calls]
        results = [{"type": "tool_result", "tool_use_id": c.id, "content": "Done."} for c in calls]
        messages += [{"role": "assistant", "content": blocks}, {"role": "user", "content": results}]


def gemini_loop(url, http):
    options = genai.types.HttpOptions(base_url=url, httpx_client=http["http_client"])
    options.async_client_args = options.client_args = {"verify": TLS}
    client = genai.Client(api_key="unused", vertexai=False, http_options=options)
    tools = [{"function_declarations": [{"name": name} for name in NAMES]}]
    chat, said = client.chats.create(model="gemini-3-pro", config={"tools": tools}), "A story?"
    while True:
        parts = [part for chunk in chat.send_message_stream(said) for part in chunk.parts]
        calls = [part.function_call for part in parts if part.function_call]
        text = "".join(part.text or "" for part in parts if not part.thought)
        yield text, [(call.name, call.args) for call in calls]
        said = [genai.types.Part.from_function_response(name=c.name, response={}) for c in calls]


LOOPS = {
    "DeepSeek": (partial(chat_loop, model="deepseek-v4-pro"), CHAT_PATH, None),
    "DeepSeek, then Gemini": (partial(chat_loop, model="deepseek-v4-pro"), CHAT_PATH, "gemini-3"),
    "Gemini, then DeepSeek": (partial(chat_loop, model="gemini-3"), CHAT_PATH, "deepseek-v4-pro"),
    "Responses": (responses_loop, RESPONSES_PATH, None),
    "Responses, encrypted": (
        partial(responses_loop, include=["reasoning.encrypted_content"]),
        RESPONSES_PATH,
        None,
    ),
    "Responses, restarted": (partial(responses_loop, temperature=0), RESPONSES_PATH, None),
    "Responses under LangChain": (langchain_loop, RESPONSES_PATH, None),
    "Claude": (claude_loop, "/v1/messages", None),
    "Claude, then Gemini's chat": (claude_loop, CHAT_PATH, "gemini-3"),
    "Responses, then DeepSeek's chat": (responses_loop, CHAT_PATH, "deepseek-v4-pro"),
    "Gemini": (gemini_loop, "/v1beta/models/gemini-3-pro:streamGenerateContent", None),
}
IN_TEXT = (" weather", " what", " night")
"""For each turn, a piece in the middle of its text."""
PLANS = [
    ("cut", "failover", "cut and failover"),
    ("failover", "cut and failover", "cut"),
    ("cut and failover", "cut in the second thought", "failover"),
]


@pytest.fixture
def servers():
    with ExitStack() as stack:
        yield [stack.enter_context(StrictModel(diverge=False)) for _ in range(2)]


@pytest.mark.parametrize("plan", PLANS, ids=", ".join)
@pytest.mark.parametrize("name", LOOPS)
def test_loop_of_three_turns_goes_on_after_a_fault_in_each(servers, name, plan):
    (home, spare), (loop, path, model) = servers, LOOPS[name]
    home.stores_cut = plan[0] == "failover"
    fallbacks = [resumable.Endpoint(spare.url + path, model=model)]
    with http_client(retry=NO_WAIT, verify=TLS, fallbacks=fallbacks) as http:
        turns = loop(home.url, {"api_key": "unused", "max_retries": 0, "http_client": http})
        for expected, fault, piece in zip(TURNS, plan, IN_TEXT, strict=True):
            cut = f'"{piece}"'
            home.script += {
                "cut": [cut],
                "cut in the second thought": ['" call."'],
                "failover": ["down"],
                "cut and failover": [cut, "down"],
            }[fault]
            ran = len(spare.generations)
            assert next(turns) == expected
            assert not home.script
            assert (len(spare.generations) > ran) == ("failover" in fault)
    assert home.rejected == spare.rejected == []


@pytest.mark.parametrize("name", [name for name in LOOPS if "," not in name])
def test_servers_reject_the_turn_of_another_server(servers, name):
    """Without this, the test above could pass against servers that take anything."""
    (home, spare), loop = servers, LOOPS[name][0]

    def elsewhere(request):
        if home.generations:
            request.url = request.url.copy_with(port=int(spare.url.rpartition(":")[2]))

    if name == "DeepSeek":
        home.reasoning, home._signed = "", lambda frame, _: frame.replace("reasoning_content", "x")
    with httpx2.Client(verify=TLS, trust_env=False, event_hooks={"request": [elsewhere]}) as http:
        turns = loop(home.url, {"api_key": "unused", "max_retries": 0, "http_client": http})
        assert next(turns) == TURNS[0]
        with pytest.raises(Exception, match="400"):
            next(turns)
    assert len(spare.rejected) == 1


NEXT_TURN = {
    "openai_chat": lambda answer: [
        message := answer["choices"][0]["message"],
        {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "Done."},
    ],
    "openai_responses": lambda answer: [*answer["output"], {"type": "function_call_output"}],
    "anthropic": lambda answer: [
        {"role": "assistant", "content": answer["content"]},
        {"role": "user", "content": [{"type": "tool_result"}]},
    ],
    "gemini": lambda answer: [
        answer["candidates"][0]["content"],
        {"role": "user", "parts": [{"functionResponse": {}}]},
    ],
}


@pytest.mark.parametrize(
    ("dialect", "model", "turns", "asked"),
    [
        ("openai_chat", "gemini-3", "messages", ASK),
        ("openai_responses", "gpt-5", "input", ASK),
        ("anthropic", "claude-opus-5-6", "messages", ASK),
        ("gemini", "m", "contents", [{"role": "user", "parts": [{"text": "Hi"}]}]),
    ],
)
def test_plain_answer_of_a_fallback_is_good_at_the_first_endpoint(
    servers, dialect, model, turns, asked
):
    (home, spare), path = servers, ALL_PATHS[dialect].replace("streamGenerate", "generate")
    body = body_for(dialect, "tools", model=model) | {turns: asked}
    home.script.append("down")
    with http_client(verify=TLS, fallbacks=[resumable.Endpoint(spare.url + path)]) as http:
        answer = http.post(home.url + path, json=body).json()
        again = http.post(home.url + path, json=body | {turns: asked + NEXT_TURN[dialect](answer)})
    assert (again.status_code, home.rejected) == (200, [])
    assert [len(server.generations) for server in servers] == [1, 1]
