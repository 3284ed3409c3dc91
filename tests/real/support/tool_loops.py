"""Runs an agent's tool loop of three turns, and prints its steps and its answer as JSON.

    python -m tests.real.support.tool_loops FRAMEWORK FIRST_URL CHAT_URL plain|streamed

A small model cannot plan, so the first two turns demand a call.
"""

import asyncio
import json
import os
import sys
from typing import Literal

from resumable import Endpoint
from resumable.integrations.sdk import async_http_client
from tests.integrations.clients import QUIET

QUESTION = "What is the weather in Oslo?"
FACTS = ["Oslo is in Norway.", "The weather in Oslo is foggy."]
steps = []


def look_up(city: Literal["Oslo"]) -> str:
    """Look up one more fact about a city."""
    steps.append(city)
    return FACTS[len(steps) - 1]


async def pydantic_ai(url, http, streamed):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    async def watch(context, events):
        async for _ in events:
            pass

    def settings(context):
        demand = {"tool_choice": "required", "parallel_tool_calls": False}
        return {"max_tokens": 60, **(demand if len(steps) < len(FACTS) else {})}

    provider = AnthropicProvider(base_url=url, api_key="unused", http_client=http)
    agent = Agent(
        AnthropicModel("first", provider=provider), tools=[look_up], model_settings=settings
    )
    return (await agent.run(QUESTION, event_stream_handler=watch if streamed else None)).output


async def openai_agents(url, http, streamed):
    from agents import Agent, AgentHooks, ModelSettings, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    class Demands(AgentHooks):
        async def on_tool_end(self, context, agent, tool, result):
            if len(steps) == len(FACTS):
                settings.tool_choice = "auto"

    settings = ModelSettings(max_tokens=60, tool_choice="required", parallel_tool_calls=False)

    client = AsyncOpenAI(base_url=f"{url}/v1", api_key="unused", http_client=http)
    agent = Agent(
        "forecaster",
        model=OpenAIResponsesModel("first", client),
        model_settings=settings,
        tools=[function_tool(look_up)],
        hooks=Demands(),
        reset_tool_choice=False,
    )
    if not streamed:
        return (await Runner.run(agent, QUESTION)).final_output
    run = Runner.run_streamed(agent, QUESTION)
    async for _ in run.stream_events():
        pass
    return run.final_output


async def main(framework, first, chat, form):
    async with async_http_client(fallbacks=[Endpoint(chat, model="smol")]) as http:
        answer = await globals()[framework](first, http, form == "streamed")
    print(json.dumps({"steps": steps, "answer": answer}))


if __name__ == "__main__":
    os.environ.update(QUIET)
    asyncio.run(main(*sys.argv[1:]))
