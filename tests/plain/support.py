"""Every way in for a plain call, behind one interface, and a model that fails as it is told."""

import asyncio
import json
import threading
from collections import deque
from contextlib import closing
from typing import NamedTuple

import httpx
import httpx2
import requests

from resumable import Endpoint
from resumable.integrations.requests import Adapter
from resumable.integrations.sdk import (
    async_http_client,
    http_client,
    http_transport,
    install,
    uninstall,
)
from resumable.server.gateway import Gateway
from resumable.server.gateway._server import GatewayServer
from resumable.testing import FakeModel
from tests.dialects.support import ALL_PATHS, NO_WAIT, body_for
from tests.integrations.support import TLS
from tests.platforms import WINDOWS

SILENCE = 0.3 if WINDOWS else 0.05  # Under Wine, a prompt cut can take longer than 0.05 s.
"""In these tests, a call that fails after so many seconds has died in silence."""
FOLDED = ("openai_chat", "anthropic", "openai_responses")
PATHS = ALL_PATHS | {
    "gemini": "/v1beta/models/m:generateContent",
    "bedrock_converse": "/model/m%3A0/converse",
    "bedrock_invoke": "/model/m%3A0/invoke",
}
KEY = {"Authorization": "Bearer first-secret", "x-api-key": "first-secret", "Cookie": "s=secret"}


class Answer(NamedTuple):
    status: int
    headers: object
    content: bytes

    def json(self):
        return json.loads(self.content)


def _answer(response):
    return Answer(response.status_code, response.headers, response.content)


def client(base, path, body, timeout, options):
    with http_client(verify=TLS, retry=NO_WAIT, **options) as ours:
        return _answer(ours.post(base + path, json=body, headers=KEY, timeout=timeout))


def async_client(base, path, body, timeout, options):
    async def post():
        async with async_http_client(verify=TLS, retry=NO_WAIT, **options) as ours:
            return _answer(await ours.post(base + path, json=body, headers=KEY, timeout=timeout))

    return asyncio.run(post())


def transport(base, path, body, timeout, options):
    ours = http_transport(httpx, verify=TLS, retry=NO_WAIT, **options)
    with httpx.Client(transport=ours) as theirs:
        return _answer(theirs.post(base + path, json=body, headers=KEY, timeout=timeout))


def installed(base, path, body, timeout, options):
    by_host = {base.removeprefix("http://"): options.get("fallbacks", [])}
    install(retry=NO_WAIT, **options | {"fallbacks": by_host})
    try:
        with httpx2.Client(verify=TLS) as theirs:
            return _answer(theirs.post(base + path, json=body, headers=KEY, timeout=timeout))
    finally:
        uninstall()


def adapter(base, path, body, timeout, options):
    with requests.Session() as session:
        session.mount("http://", Adapter(retry=NO_WAIT, **options))
        return _answer(session.post(base + path, json=body, headers=KEY, timeout=timeout))


def gateway(base, path, body, timeout, options):
    with closing(Gateway(base, **options)) as app, GatewayServer(app, "127.0.0.1", 0, 9) as server:
        threading.Thread(target=server.serve_forever, args=(0.002,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_address[1]}{path}"
            return _answer(requests.post(url, json=body, headers=KEY, timeout=10))
        finally:
            server.shutdown()


DOORS = (client, async_client, transport, installed, adapter, gateway)


def poster(door):
    def post(server, api="openai_chat", body=None, *, path=None, timeout=10, **options):
        path, body = path or PATHS[api], body or body_for(api)
        return door(getattr(server, "url", server), path, body, timeout, options)

    post.door = door.__name__
    return post


class Model(FakeModel):
    """Each request takes the next of `steps`: a function of the exchange, or `None` to answer."""

    def __post_init__(self):
        self.steps = deque()
        super().__post_init__()

    def then(self, *steps):
        self.steps.extend(steps)
        return self

    def endpoint(self, dialect="openai_chat", **options):
        return Endpoint(self.url + PATHS[dialect], **options)

    @property
    def streamed(self):
        """Whether each request asked for a stream."""
        return [bool(request.json().get("stream")) for request in self.requests]

    def _answer(self, exchange):
        exchange.answer = lambda: FakeModel._answer(self, exchange)
        step = self.steps.popleft() if self.steps else None
        return step(exchange) if step else exchange.answer()


def status(code, headers=None, /, **error):
    error = {"message": "Not now.", **error}
    return lambda exchange: exchange.respond(code, {"error": error}, headers)


def hang_up(exchange):
    exchange.cut()


def hang(exchange):
    exchange.stall()


def half(framing):
    def step(exchange):
        exchange.start(content_type="application/json", framing=framing)
        exchange.send('{"id": "1", "choices": [{"message": {"content": "The night')
        exchange.cut()

    return step


def after_silence(step):
    return lambda exchange: (exchange.pause(SILENCE * 1.2), step(exchange))


def cut_after(events):
    def step(exchange):
        frames, send = [], exchange.send
        exchange.send = frames.append
        exchange.answer()
        send(b"".join(frames[:events]))
        exchange.cut()

    return step


IDLE_PROXY = after_silence(status(504))


def without_names(value):
    """An answer without what is new in each generation."""
    if isinstance(value, list):
        return [without_names(item) for item in value]
    if not isinstance(value, dict):
        return value
    named = ("id", "call_id", "created", "created_at", "signature", "encrypted_content")
    return {key: bool(item) if key in named else without_names(item) for key, item in value.items()}
