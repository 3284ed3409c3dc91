"""Cases of calls under other people's clients: plain ones, stalls, and outages that all share.

Such a client sends the same headers each time, so a request carries a whole plan for each endpoint,
and the server counts the tries. Nothing retries above us, so no plan needs a second round.
"""

import asyncio
import json
import ssl

import requests

import resumable
from resumable.integrations.requests import Adapter
from resumable.integrations.sdk import async_http_client, http_client
from resumable.wire.sse import SSEDecoder
from tests.benchmarks.soak.content import CALLS, ORDER, SPARE
from tests.benchmarks.soak.replies import SHAPES, TEXTS
from tests.benchmarks.soak.script import STATUSES, Wrong, check
from tests.dialects.assemblers import assemble
from tests.dialects.support import PATHS, body_for
from tests.plain.answers import text_and_calls

DIALECTS = ("openai_chat", "anthropic", "openai_responses")
PATIENCE = 4
TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the system's certificates is slow.


class NotRetriedError(Exception):
    """The call failed, and told its SDK not to send it again."""


def calls(client, url, script, directory):
    dice = script.dice
    way = dice.choices(["plain", "always stream", "outage", "side effect"], [8, 4, 4, 1])[0]
    dialect = "openai_responses" if way == "side effect" else dice.choice(DIALECTS)
    shape, door = dice.choice(["text", "reasoning", "tools"]), dice.choice(DOORS)
    # Only the calls of an outage share a model, and so what the process knows of its health.
    extra = {"model": "shared" if way == "outage" else f"m{script.setting['case']}"}
    plans = [_plan(script, streams=way == "always stream"), []]
    if way == "outage":
        plans, extra["stream"] = [[{"outage": True}] * 20, []], script.chance(0.5)
    elif way == "side effect":
        script.expected, script.setting["once"] = NotRetriedError, True
        extra["tools"], door = [{"type": "code_interpreter"}], dice.choice(DOORS[:2])
        plans[0] = [dice.choice([_cut_answer(script), {"silence": 504}, script.head_fault()])]
    elif way == "plain" and len(plans[0]) == 1 and script.chance(0.2):
        plans[1] = [{"silence": 502}]
    translated = way != "side effect" and script.chance(0.3)
    script.name, script.given = f"{dialect}, {shape}, {way}, {door.__name__}", plans

    order = json.dumps(script.setting | {"behaviour": SHAPES[shape], "plans": plans})
    path = PATHS["openai_chat" if translated else dialect]
    spare = resumable.Endpoint(url + SPARE + path, headers={ORDER: order}, model=extra["model"])
    options = {"fallbacks": [spare], "always_stream": way == "always stream"}
    streams = extra.get("stream") or options["always_stream"]
    options["progress_timeout"] = PATIENCE
    given = {"json": body_for(dialect, shape, **extra), "timeout": None if streams else PATIENCE}
    given["headers"] = {ORDER: order, "Authorization": "Bearer first"}
    response = door(url + PATHS[dialect], given, options)
    if response.status_code != 200:
        final = response.headers.get("x-should-retry") == "false"
        raise (NotRetriedError if final else RuntimeError)(response.status_code, response.text)
    try:
        if extra.get("stream"):
            message = assemble(dialect, SSEDecoder().feed(response.content))
            text, made = message.text, message.calls
        else:
            text, made = text_and_calls(dialect, response.json())
    except (AssertionError, LookupError, ValueError) as error:
        raise Wrong(f"The answer is not valid: {response.text[-200:]!r}") from error
    check(text in TEXTS, f"The text is {text!r}.")
    check(list(made) == (CALLS if shape == "tools" else []), f"The calls are {made}.")


def warm_up(url):
    """The HTTP libraries import much at their first call, which would look like a leak."""
    order = {"case": 0, "workload": "calls", "try": 0, "behaviour": {}}
    given = {"json": body_for("openai_chat"), "headers": {ORDER: json.dumps(order)}}
    for door in DOORS:
        door(url + PATHS["openai_chat"], given, {"always_stream": True}).raise_for_status()


def _plan(script, *, streams):
    dice = script.dice
    refusal = {"status": dice.choice(STATUSES)}
    cuts = [script.fault(events=dice.randint(0, 40)) for _ in range(dice.randint(0, 2))]
    if streams:
        return dice.choice([cuts, [*cuts, refusal], [script.head_fault()]])
    death = {"silence": dice.choice([408, 502, 504, 524, None])}
    faults = [[], [refusal], [script.head_fault()], [_cut_answer(script)]]
    return dice.choice([*faults, [death, *cuts], [death, refusal]])


def _cut_answer(script):
    return script.fault(body_bytes=script.dice.randint(0, 300))


def blocking(url, given, options):
    with http_client(verify=TLS, trust_env=False, **options) as client:
        return client.post(url, **given)


def on_a_loop(url, given, options):
    async def post():
        async with async_http_client(verify=TLS, trust_env=False, **options) as client:
            return await client.post(url, **given)

    return asyncio.run(post())


def adapter(url, given, options):
    with requests.Session() as session:
        session.mount("http://", Adapter(**options))
        return session.post(url, **given)


DOORS = (blocking, on_a_loop, adapter)
