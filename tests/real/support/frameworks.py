"""Frameworks that build their own clients, protected only by `install()`.

`test_plain_calls.py` runs this file in the environment that has them.
"""

import asyncio
import json
import socket

import pytest

from resumable import Endpoint
from resumable.integrations.sdk import install, uninstall
from tests.benchmarks.drill import outages
from tests.benchmarks.drill.outages import MODEL, PATHS, TEXT, Cell
from tests.benchmarks.drill.worker import only_loopback
from tests.integrations.clients import QUESTION, QUIET


def chat_openai(url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=MODEL, base_url=f"{url}/v1", api_key="k", max_retries=0)


def chat_anthropic(url):
    from langchain_anthropic import ChatAnthropic

    return ChatAnthropic(model=MODEL, base_url=url, api_key="k", max_tokens=500, max_retries=0)


def invoke(model):
    return model.invoke(QUESTION).text


def stream(model):
    return "".join(chunk.text for chunk in model.stream(QUESTION))


def astream(model):
    async def read():
        return "".join([chunk.text async for chunk in model.astream(QUESTION)])

    return asyncio.run(read())


def instructor(url):
    import instructor
    from pydantic import BaseModel

    class Story(BaseModel):
        story: str

    given = {"base_url": f"{url}/v1", "api_key": "k", "mode": instructor.Mode.JSON}
    client = instructor.from_provider(f"openai/{MODEL}", **given)
    ask = [{"role": "user", "content": QUESTION}]
    return client.create(response_model=Story, messages=ask, max_retries=0).story


def agent(url):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    return Agent(OpenAIResponsesModel(MODEL, provider=OpenAIProvider(f"{url}/v1", api_key="k")))


async def run_stream(agent):
    async with agent.run_stream(QUESTION) as run:
        return await run.get_output()


def llm(url, streamed):
    """It has no hook for an HTTP client."""
    from llm.default_plugins.openai_models import Chat

    model = Chat(MODEL, key="k", api_base=f"{url}/v1")
    return model.prompt(QUESTION, stream=streamed).text()


CALLS = {
    **{
        f"{make.__name__}.{view.__name__}": (
            api,
            view is not invoke,
            lambda u, m=make, v=view: v(m(u)),
        )
        for api, make in (("chat", chat_openai), ("messages", chat_anthropic))
        for view in (invoke, stream, astream)
    },
    "instructor": ("chat", False, instructor),
    "pydantic_ai.run": ("responses", False, lambda u: asyncio.run(agent(u).run(QUESTION)).output),
    "pydantic_ai.run_stream": ("responses", True, lambda u: asyncio.run(run_stream(agent(u)))),
    "llm": ("chat", False, lambda url: llm(url, False)),
    "llm, streamed": ("chat", True, lambda url: llm(url, True)),
}
"""By name: the format, whether it streams, and the call."""


@pytest.fixture(autouse=True)
def kept_apart(monkeypatch, tmp_path):
    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name, value in (QUIET | {"LLM_USER_PATH": str(tmp_path)}).items():
        monkeypatch.setenv(name, value)
    yield
    uninstall()


@pytest.mark.parametrize("outage", ["503", outages.CUT, outages.STALL])
@pytest.mark.parametrize("name", CALLS)
def test_framework_survives(name, outage):
    api, streamed, call = CALLS[name]
    text = json.dumps({"story": TEXT}) if name == "instructor" else TEXT
    # The default limit is 30 s, and a plain call shows a stall only if it is sent as a stream.
    options = {"progress_timeout": 1, "always_stream": True} if outage == outages.STALL else {}
    with outages.providers(Cell(outage, api, api, streamed), text) as (url, spare_url):
        by_host = {url.removeprefix("http://"): [Endpoint(spare_url + PATHS[api])]}
        replies = []
        install(fallbacks=by_host, on_finish=replies.append, **options)
        assert call(url) == TEXT
    assert replies[-1].generations[-1].url == spare_url + PATHS[api]


def test_stall_is_survived_with_the_default_limit():
    """LangChain passes `timeout=None`, so nothing else would ever end the wait."""
    with outages.providers(Cell(outages.STALL, "chat", "chat", True)) as (url, spare_url):
        install(fallbacks={url.removeprefix("http://"): [Endpoint(spare_url + PATHS["chat"])]})
        assert astream(chat_openai(url)) == TEXT
