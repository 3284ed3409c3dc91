"""Each contender makes one call, as its users write it, and returns the text that they would get.

At its defaults, it is given only the fallback. Tuned, it also has what its manual offers against
outages: no retries, `PATIENCE` as its limit on silence, and any switch that helps a cell.
"""

import asyncio

from tests.benchmarks.drill.outages import MODEL, PATHS, SPARE_MODEL

PATIENCE = 5
QUESTION = "Tell me a story."
ASK = [{"role": "user", "content": QUESTION}]


def resumable(cell, url, spare_url, tuned):
    import anthropic
    import openai

    from resumable import Endpoint
    from resumable.integrations.sdk import http_client

    spare = Endpoint(spare_url + PATHS[cell.spare_api], model=SPARE_MODEL)
    ours = http_client(fallbacks=[spare], progress_timeout=PATIENCE if tuned else None)
    given = {"model": MODEL, "stream": cell.streamed}
    if cell.api == "messages":
        claude = anthropic.Anthropic(base_url=url, api_key="k", http_client=ours)
        answer = claude.messages.create(messages=ASK, max_tokens=500, **given)
    else:
        gpt = openai.OpenAI(base_url=f"{url}/v1", api_key="k", http_client=ours)
        if cell.api == "chat":
            answer = gpt.chat.completions.create(messages=ASK, **given)
        else:
            answer = gpt.responses.create(input=QUESTION, **given)
    return "".join(map(text_in, answer if cell.streamed else [answer]))


def litellm(cell, url, spare_url, tuned):
    """Through its async calls, since only those cover all three formats."""
    import litellm

    from resumable.wire.sse import SSEDecoder

    litellm.suppress_debug_info = True
    litellm.use_chat_completions_url_for_anthropic_messages = True

    def deployment(name, api, url):
        claude = api == "messages"
        given = {
            "model": f"{'anthropic' if claude else 'openai'}/{name}",
            "api_base": url if claude else f"{url}/v1",
            "api_key": "k",
        }
        if (cell.api, api) == ("responses", "chat"):
            given["use_chat_completions_api"] = True
        info = {"supports_assistant_prefill": True} if tuned else {}
        return {"model_name": name, "litellm_params": given, "model_info": info}

    async def call():
        models = [
            deployment(MODEL, cell.api, url),
            deployment(SPARE_MODEL, cell.spare_api, spare_url),
        ]
        tuning = {"num_retries": 0, "timeout": PATIENCE, "stream_timeout": PATIENCE}
        tuning["enable_mid_stream_fallback_continuation"] = True
        router = litellm.Router(
            models, fallbacks=[{MODEL: [SPARE_MODEL]}], **(tuning if tuned else {})
        )
        given = {"model": MODEL, "stream": cell.streamed}
        if cell.api == "messages":
            answer = await router.aanthropic_messages(messages=ASK, max_tokens=500, **given)
        elif cell.api == "chat":
            answer = await router.acompletion(messages=ASK, **given)
        else:
            answer = await router.aresponses(input=QUESTION, **given)
        parts = [part async for part in answer] if cell.streamed else [answer]
        if parts and isinstance(parts[0], bytes):
            parts = [event.json() for event in SSEDecoder().feed(b"".join(parts))]
        return "".join(map(text_in, parts))

    return on_one_loop(call())


def langchain(cell, url, spare_url, tuned):
    from langchain_anthropic import ChatAnthropic
    from langchain_openai import ChatOpenAI

    def model(name, api, url):
        given = {"model": name, "api_key": "k"}
        given |= {"max_retries": 0, "timeout": PATIENCE, "streaming": True} if tuned else {}
        if api == "messages":
            return ChatAnthropic(base_url=url, max_tokens=500, **given)
        return ChatOpenAI(base_url=f"{url}/v1", use_responses_api=api == "responses", **given)

    spare = model(SPARE_MODEL, cell.spare_api, spare_url)
    chain = model(MODEL, cell.api, url).with_fallbacks([spare])
    messages = chain.stream(QUESTION) if cell.streamed else [chain.invoke(QUESTION)]
    return "".join(message.text for message in messages)


def pydantic_ai(cell, url, spare_url, tuned):
    import anthropic
    import openai
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.models.fallback import FallbackModel
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.anthropic import AnthropicProvider
    from pydantic_ai.providers.openai import OpenAIProvider

    def model(name, api, url):
        given = {"api_key": "k"} | ({"max_retries": 0, "timeout": PATIENCE} if tuned else {})
        if api == "messages":
            client = anthropic.AsyncAnthropic(base_url=url, **given)
            return AnthropicModel(name, provider=AnthropicProvider(anthropic_client=client))
        provider = OpenAIProvider(openai_client=openai.AsyncOpenAI(base_url=f"{url}/v1", **given))
        return (OpenAIChatModel if api == "chat" else OpenAIResponsesModel)(name, provider=provider)

    async def call():
        models = model(MODEL, cell.api, url), model(SPARE_MODEL, cell.spare_api, spare_url)
        agent = Agent(FallbackModel(*models, **({"fallback_on": (Exception,)} if tuned else {})))
        if not cell.streamed:
            return (await agent.run(QUESTION)).output
        async with agent.run_stream(QUESTION) as run:
            return "".join([piece async for piece in run.stream_text(delta=True, debounce_by=None)])

    return on_one_loop(call())


CONTENDERS = {
    "resumable": resumable,
    "LiteLLM": litellm,
    "LangChain": langchain,
    "pydantic-ai": pydantic_ai,
}
LOOP = asyncio.new_event_loop()
"""The worker runs it. LiteLLM keeps clients from call to call, and they are bound to a loop."""


def on_one_loop(call):
    return asyncio.run_coroutine_threadsafe(call, LOOP).result()


def text_in(part):
    """The answer's text in an event, or in a plain answer, of any of the formats."""
    data = part if isinstance(part, dict) else part.model_dump(mode="json", warnings=False)
    if data.get("choices"):
        choice = data["choices"][0]
        return (choice.get("delta") or choice.get("message") or {}).get("content") or ""
    if data.get("type") == "content_block_delta":
        return data["delta"].get("text", "")
    if data.get("type") == "response.output_text.delta":
        return data["delta"]
    holders = [data, *(data.get("output") or ())]
    return "".join(block.get("text") or "" for one in holders for block in one.get("content") or ())
