"""Each client of the manual's table, as its users write it.

Each takes a loopback URL and `hook`, which makes our object or, for the stock client, `None`. It
returns the text of a streamed reply, and all that its user got to see of the stream.
"""

import asyncio
import json
from functools import partial

import httpx

from resumable.integrations.sdk import async_http_client, http_client, http_transport
from tests.dialects.support import ASK, body_for

CLIENTS = {}
"""By name: the module that the client needs, and its function."""

QUIET = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_TELEMETRY": "False",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
    "MISTRAL_SDK_TELEMETRY": "false",
    "PYDANTIC_AI_NO_BANNER": "1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
"""With these, none of them reports home or fetches a list of prices."""
CHAT = {"model": "m", "messages": ASK}
QUESTION = ASK[0]["content"]


def needs(module):
    def register(function):
        def run(url, hook):
            result = function(url, hook)
            return asyncio.run(result) if asyncio.iscoroutine(result) else result

        CLIENTS[function.__name__] = module, run
        return function

    return register


def from_chunks(chunks):
    chunks = list(chunks)
    return "".join(c.choices[0].delta.content or "" for c in chunks if c.choices), chunks


def async_openai(url, hook):
    from openai import AsyncOpenAI

    return AsyncOpenAI(base_url=f"{url}/v1", api_key="k", http_client=hook(async_http_client))


@needs("openai")
def openai(url, hook):
    from openai import OpenAI

    client = OpenAI(base_url=f"{url}/v1", api_key="k", http_client=hook(http_client))
    return from_chunks(client.chat.completions.create(**CHAT, stream=True))


@needs("openai")
async def openai_async(url, hook):
    async with async_openai(url, hook) as client:
        return from_chunks(
            [c async for c in await client.chat.completions.create(**CHAT, stream=True)]
        )


@needs("anthropic")
def anthropic(url, hook):
    from anthropic import Anthropic

    client = Anthropic(base_url=url, api_key="k", http_client=hook(http_client))
    with client.messages.stream(**CHAT, max_tokens=500) as stream:
        message = stream.get_final_message()
    return message.content[0].text, message


@needs("anthropic")
async def anthropic_async(url, hook):
    from anthropic import AsyncAnthropic

    client = AsyncAnthropic(base_url=url, api_key="k", http_client=hook(async_http_client))
    async with client, client.messages.stream(**CHAT, max_tokens=500) as stream:
        message = await stream.get_final_message()
    return message.content[0].text, message


@needs("anthropic")
def anthropic_on_bedrock(url, hook):
    from anthropic import AnthropicBedrock

    ours = hook(http_client)
    client = AnthropicBedrock(base_url=url, api_key="k", aws_region="us-east-1", http_client=ours)
    with client.messages.stream(**CHAT, max_tokens=500) as stream:
        message = stream.get_final_message()
    return message.content[0].text, message


@needs("groq")
def groq(url, hook):
    from groq import Groq

    client = Groq(base_url=url, api_key="k", http_client=hook(http_client, httpx))
    return from_chunks(client.chat.completions.create(**CHAT, stream=True))


@needs("cohere")
def cohere(url, hook):
    from cohere import ClientV2

    client = ClientV2("k", base_url=url, httpx_client=hook(http_client, httpx))
    events = list(client.chat_stream(**CHAT))
    assert [event.type for event in events].count("message-start") == 1
    return "".join(
        e.delta.message.content.text for e in events if e.type == "content-delta"
    ), events


@needs("ollama")
def ollama(url, hook):
    from ollama import Client

    parts = list(Client(url, transport=hook(http_transport, httpx)).chat(**CHAT, stream=True))
    return "".join(part.message.content for part in parts), parts


@needs("ollama")
async def ollama_async(url, hook):
    from ollama import AsyncClient

    async with AsyncClient(url, transport=hook(http_transport, httpx)) as client:
        parts = [part async for part in await client.chat(**CHAT, stream=True)]
    return "".join(part.message.content for part in parts), parts


@needs("mistralai")
def mistralai(url, hook):
    from mistralai.client import Mistral

    client = Mistral(server_url=url, api_key="k", client=hook(http_client))
    return from_chunks(event.data for event in client.chat.stream(**CHAT))


def gemini(url, hook):
    import httpx
    from google import genai

    # Python 3.10 gets version 2, whose Interactions client works only with httpx.
    library = [httpx] if genai.__version__.startswith("2.") else []
    options = genai.types.HttpOptions(base_url=url, httpx_client=hook(http_client, *library))
    return genai.Client(api_key="k", vertexai=False, http_options=options)


@needs("google")
def google_genai(url, hook):
    with gemini(url, hook) as client:
        chunks = list(client.models.generate_content_stream(model="m", contents=QUESTION))
    return "".join(chunk.text or "" for chunk in chunks), [chunk.candidates for chunk in chunks]


@needs("google")
def google_genai_interactions(url, hook):
    with gemini(url, hook) as client:
        events = list(client.interactions.create(model="m", input=QUESTION, stream=True))
    return "".join(e.delta.text for e in events if e.event_type == "step.delta"), events


@needs("huggingface_hub")
def huggingface_hub(url, hook):
    import httpx2
    from huggingface_hub import InferenceClient, get_session, set_client_factory

    hooks = get_session().event_hooks  # Its offline mode is one of them.
    set_client_factory(
        lambda: hook(partial(http_client, event_hooks=hooks)) or httpx2.Client(timeout=None)
    )
    client = InferenceClient(base_url=f"{url}/v1", api_key="k")
    return from_chunks(client.chat_completion(ASK, model="m", stream=True))


@needs("litellm")
def litellm_openai(url, hook):
    import litellm

    litellm.client_session = hook(http_client, httpx)
    litellm.in_memory_llm_clients_cache.flush_cache()
    chunks = litellm.completion("openai/m", ASK, api_base=f"{url}/v1", api_key="k", stream=True)
    text, chunks = from_chunks(chunks)
    return text, [chunk.choices for chunk in chunks]


@needs("litellm")
def litellm_anthropic(url, hook):
    import litellm
    from litellm.llms.custom_httpx.http_handler import HTTPHandler

    handler = HTTPHandler(client=hook(http_client, httpx))
    chunks = litellm.completion(
        "anthropic/m", ASK, api_base=url, api_key="k", max_tokens=500, stream=True, client=handler
    )
    text, chunks = from_chunks(chunks)
    return text, [chunk.choices for chunk in chunks]


def chat_openai(url, hook):
    from langchain_openai import ChatOpenAI

    ours = {"http_client": hook(http_client), "http_async_client": hook(async_http_client)}
    return ChatOpenAI(model="m", base_url=f"{url}/v1", api_key="k", **ours)


def from_messages(chunks):
    return "".join(c.content for c in chunks), [(c.content, c.response_metadata) for c in chunks]


@needs("langchain_openai")
def langchain_stream(url, hook):
    return from_messages(list(chat_openai(url, hook).stream(QUESTION)))


@needs("langchain_openai")
async def langchain_astream(url, hook):
    return from_messages([chunk async for chunk in chat_openai(url, hook).astream(QUESTION)])


@needs("pydantic_ai")
async def pydantic_ai(url, hook):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(f"{url}/v1", api_key="k", http_client=hook(async_http_client))
    async with Agent(OpenAIChatModel("m", provider=provider)).run_stream(QUESTION) as run:
        pieces = [piece async for piece in run.stream_text(delta=True, debounce_by=None)]
    return "".join(pieces), pieces


@needs("agents")
async def openai_agents(url, hook):
    from agents import Agent, Runner, set_default_openai_client, set_tracing_disabled

    set_tracing_disabled(True)
    async with async_openai(url, hook) as client:
        set_default_openai_client(client, use_for_tracing=False)
        run = Runner.run_streamed(Agent("teller", model="m"), QUESTION)
        events = [e.data async for e in run.stream_events() if e.type == "raw_response_event"]
    assert run.final_output == "".join(getattr(event, "delta", "") for event in events)
    return run.final_output, events


@needs("boto3")
def boto3(url, hook):
    from boto3 import client

    from resumable.integrations.boto3 import protect

    keys = {"aws_access_key_id": "id", "aws_secret_access_key": "secret"}
    bedrock = client("bedrock-runtime", "us-east-1", endpoint_url=url, **keys)
    hook(protect, bedrock)
    events = list(bedrock.converse_stream(modelId="m", **body_for("bedrock_converse"))["stream"])
    deltas = [event["contentBlockDelta"] for event in events if "contentBlockDelta" in event]
    return "".join(event["delta"]["text"] for event in deltas), events


@needs("requests")
def requests(url, hook):
    from requests import Session

    from resumable.integrations.requests import Adapter

    session = Session()
    if adapter := hook(Adapter):
        session.mount("http://", adapter)
    response = session.post(f"{url}/v1/chat/completions", json=CHAT | {"stream": True}, stream=True)
    lines = list(response.iter_lines())
    chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
    return "".join(chunk["choices"][0]["delta"].get("content") or "" for chunk in chunks), lines
