"""The CPU that we add to a plain call which meets no fault.

    python -m tests.benchmarks.plain_overhead

The server is another process. The stock client and ours take turns, each with a kept connection,
and ours has a fallback. A figure is the median over the rounds.
"""

import asyncio
import multiprocessing
import os
import statistics
import time

import anthropic
import openai
import requests

from resumable import Endpoint
from resumable.integrations.requests import Adapter
from resumable.integrations.sdk import async_http_client, http_client, install, uninstall
from resumable.testing import FakeModel
from tests.dialects.support import PATHS

ROUNDS, CALLS = 100, 10
TEXT = " word" * 200
PROMPTS = {"one line": 1, "200 turns, 100 kB": 200}


def serve(pipe):
    with FakeModel(TEXT, diverge=False) as model:
        pipe.send(model.url)
        pipe.recv()


def sdk_call(name, url, ask, ours, *, is_async=False, **given):
    given |= {"api_key": "k", "http_client": ours}
    if name == "anthropic":
        claude = anthropic.Anthropic(base_url=url, **given)
        return lambda: claude.messages.create(model="m", messages=ask, max_tokens=999)
    gpt = (openai.AsyncOpenAI if is_async else openai.OpenAI)(base_url=f"{url}/v1", **given)
    if name == "openai_responses":
        return lambda: gpt.responses.create(model="m", input=ask)
    return lambda: gpt.chat.completions.create(model="m", messages=ask)


def pairs(url, ask, loop):
    """By name: a round of the stock client, and one of ours. Each returns its seconds."""
    spares = [Endpoint(url + path, model="spare") for path in PATHS.values()]
    for name in ("openai_chat", "openai_responses", "anthropic"):
        clients = (None, http_client(fallbacks=spares))
        yield f"`http_client()`, {name}", [timed(sdk_call(name, url, ask, c)) for c in clients]

    clients = (None, http_client(fallbacks=spares))
    calls = [sdk_call("openai_chat", url, ask, client, timeout=None) for client in clients]
    yield "The same, openai_chat, `timeout=None`", list(map(timed, calls))

    clients = (None, http_client(fallbacks=spares, on_finish=lambda reply: None))
    calls = [sdk_call("openai_chat", url, ask, client) for client in clients]
    yield "The same, openai_chat, `on_finish=`", list(map(timed, calls))

    clients = (None, async_http_client(fallbacks=spares))
    calls = [sdk_call("openai_chat", url, ask, client, is_async=True) for client in clients]
    rounds = [timed(lambda call=call: loop.run_until_complete(call())) for call in calls]
    yield "`async_http_client()`, openai_chat", rounds

    stock = timed(sdk_call("openai_chat", url, ask, None))

    def installed():
        install(fallbacks={"127.0.0.1": spares})
        try:
            return stock()
        finally:
            uninstall()

    yield "`install()`, openai_chat", [stock, installed]

    sessions, body = (requests.Session(), requests.Session()), {"model": "m", "messages": ask}
    sessions[1].mount("http://", Adapter(fallbacks=spares))
    chat = url + PATHS["openai_chat"]
    yield "`Adapter()`", [timed(lambda s=s: s.post(chat, json=body).json()) for s in sessions]


def timed(call):
    def one_round():
        started = time.process_time()
        answers = [call() for _ in range(CALLS)]
        seconds = time.process_time() - started
        assert TEXT in str(answers[-1])
        return seconds / CALLS

    return one_round


def main():
    os.environ["no_proxy"] = "127.0.0.1"
    context, loop = multiprocessing.get_context("spawn"), asyncio.new_event_loop()
    near, far = context.Pipe()
    context.Process(target=serve, args=(far,), daemon=True).start()
    url = near.recv()
    print("| Client | Prompt | Stock | With ours |\n|---|---|---|---|")
    for prompt, turns in PROMPTS.items():
        ask = [{"role": "user", "content": "Go on. " * (70 if turns > 1 else 1)}] * turns
        for name, (stock, ours) in pairs(url, ask, loop):
            stock(), ours()
            rounds = range(ROUNDS if turns == 1 else ROUNDS // 2)
            runs = [(stock(), ours()) if n % 2 else (ours(), stock())[::-1] for n in rounds]
            alone = statistics.median(alone for alone, _ in runs)
            extra = statistics.median(ours / alone for alone, ours in runs) - 1
            print(f"| {name} | {prompt} | {alone * 1000:.2f} ms | {extra:+.1%} |")


if __name__ == "__main__":
    main()
