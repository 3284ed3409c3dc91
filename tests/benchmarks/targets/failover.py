"""The rows for what failover adds to a call, at a small size and a large one."""

import anthropic
import httpx2
import openai

import resumable
from resumable.integrations.sdk import http_client, install, uninstall
from tests.benchmarks.targets.calls import LONG, SHORT, compare, sdk

ALONE = "the SDK alone"
CONVERSATIONS = {"a short question": SHORT, "a 400 KB conversation": LONG}


def plainly(base, messages=SHORT, client=None):
    create = openai.OpenAI(base_url=base, api_key="key", http_client=client).chat.completions.create
    return lambda: create(model="m", messages=messages).choices[0].message.content


def accumulated(base):
    stream = openai.OpenAI(base_url=base, api_key="key").chat.completions.stream

    def read():
        with stream(model="m", messages=SHORT) as chunks:
            return chunks.get_final_completion().choices[0].message.content

    return read


def claude(base, messages=SHORT, client=None):
    """It gives the number of words, since the servers of two formats say other ones."""
    create = anthropic.Anthropic(base_url=base, api_key="key", http_client=client).messages.create

    def read():
        events = create(model="m", messages=messages, max_tokens=10**5, stream=True)
        text = "".join(e.delta.text for e in events if e.type == "content_block_delta")
        return len(text.split())

    return read


def cases(url):
    def spare(path):
        return [resumable.Endpoint(f"{url}{path}/v1/chat/completions", model="other")]

    plain, messages, stream = f"{url}/plain/50", f"{url}/text/50", f"{url}/reply/50"
    for size, turns in CONVERSATIONS.items():
        ours = plainly(plain, turns, http_client(fallbacks=spare("/plain/50")))
        yield f"A healthy plain call, {size}", ours, ALONE, plainly(plain, turns), 1.05, 61
        ours = sdk(stream, turns, http_client(fallbacks=spare("/text/50")))
        yield f"A healthy stream with a fallback, {size}", ours, ALONE, sdk(stream, turns), None, 31
        ours, theirs = (
            claude(messages, turns, http_client(fallbacks=spare("/text/50"))),
            claude(messages, turns),
        )
        yield f"The same with a translated fallback, {size}", ours, ALONE, theirs, None, 31
    for tokens, rounds in ((50, 31), (2000, 7)):
        base = f"{url}/reply/{tokens}"
        ours = plainly(base, client=http_client(always_stream=True))
        yield (
            f"Folding {tokens:,} tokens",
            ours,
            "the SDK's helper",
            accumulated(base),
            None,
            rounds,
        )
        ours = claude(f"{url}/down/0", client=http_client(fallbacks=spare(f"/text/{tokens}")))
        theirs = claude(f"{url}/text/{tokens}")
        yield (
            f"Translating {tokens:,} tokens",
            ours,
            "the SDK at its own server",
            theirs,
            None,
            rounds,
        )


def installed(url):
    class Unpatched(openai.DefaultHttpxClient):
        send = httpx2.Client.send

    install()
    try:
        for work, make, path in (("a stream", sdk, "reply"), ("a plain call", plainly, "plain")):
            ours, theirs = (make(f"{url}/{path}/50", SHORT, c) for c in (None, Unpatched()))
            yield compare(f"`install()`, {work} of 50 tokens", ours, ALONE, theirs, None, 61)
    finally:
        uninstall()


def failover(url):
    yield from (compare(*case) for case in cases(url))
    yield from installed(url)
