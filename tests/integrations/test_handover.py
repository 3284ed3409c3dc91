"""The same replies through every door: each integration, and the gateway."""

import asyncio
import json
import threading
from contextlib import closing, contextmanager

import httpx
import httpx2
import pytest
import requests
from botocore.exceptions import ClientError

import resumable
from resumable.integrations.requests import Adapter
from resumable.integrations.sdk import async_http_client, http_client, http_transport
from resumable.server.gateway import Gateway
from tests.core.support import eventually
from tests.dialects.support import ALL_PATHS, NO_WAIT, body_for
from tests.integrations import test_boto3
from tests.integrations.support import TLS
from tests.odd.formats import Chat, Converse, encode
from tests.replies.support import START, WHOLE

BODY = body_for("openai_chat", stream=True, temperature=0)
OPTIONS = {"retry": NO_WAIT, "verify": TLS}


class RefusedError(Exception):
    """Holds the status and the body that reached the caller."""


def checked(response):
    if response.status_code != 200:
        raise RefusedError(response.status_code, response.text)
    return response


def text_of(lines):
    *data, last = [line[6:] for line in lines if line.startswith("data: ")]
    choices = [choice for chunk in data for choice in json.loads(chunk)["choices"]]
    assert (last, choices[-1]["finish_reason"]) == ("[DONE]", "stop")
    return "".join(choice["delta"].get("content") or "" for choice in choices)


@contextmanager
def through(client, url, whole=False):
    with client:
        if whole:
            yield iter(checked(client.post(url, json=BODY)).text.splitlines())
            return
        with client.stream("POST", url, json=BODY) as response:
            if response.status_code != 200:
                response.read()
            yield checked(response).iter_lines()


@contextmanager
def async_sdk(url, fallbacks, whole=False):
    def lines():
        while (line := loop.run_until_complete(anext(source, None))) is not None:
            yield line

    with closing(asyncio.new_event_loop()) as loop:
        client = async_http_client(fallbacks=fallbacks, **OPTIONS)
        request = client.build_request("POST", url, json=BODY)
        response = loop.run_until_complete(client.send(request, stream=not whole))
        if response.status_code != 200:
            loop.run_until_complete(response.aread())
        source = response.aiter_lines()
        try:
            checked(response)
            yield lines()
        finally:
            for end in (source.aclose, response.aclose, client.aclose, loop.shutdown_asyncgens):
                loop.run_until_complete(end())


@contextmanager
def adapter(url, fallbacks):
    with requests.Session() as session:
        session.mount("http://", Adapter(fallbacks=fallbacks, retry=NO_WAIT))
        with session.post(url, json=BODY, stream=True) as response:
            yield (line.decode() for line in checked(response).iter_lines())


@contextmanager
def gateway(url, fallbacks):
    base, _, path = url.partition("/v1")
    with closing(Gateway(base, fallbacks=fallbacks)) as app:
        client = httpx2.Client(transport=httpx2.WSGITransport(app))
        with through(client, f"http://127.0.0.1/v1{path}") as lines:
            yield lines


@contextmanager
def boto3(url, fallbacks):
    client = test_boto3.bedrock(url.partition("/model")[0], fallbacks=fallbacks)
    body = body_for("bedrock_converse", inferenceConfig={"temperature": 0})
    try:
        events = client.converse_stream(modelId="m:0", **body)["stream"]
    except ClientError as error:
        raise RefusedError(
            error.response["ResponseMetadata"]["HTTPStatusCode"], str(error)
        ) from None
    with closing(client), closing(events):
        yield iter(events)


DOORS = {
    "sdk": lambda url, spares: through(http_client(fallbacks=spares, **OPTIONS), url),
    "sdk, read whole": lambda url, spares: through(
        http_client(httpx, fallbacks=spares, **OPTIONS), url, whole=True
    ),
    "sdk transport": lambda url, spares: through(
        httpx.Client(transport=http_transport(httpx, fallbacks=spares, **OPTIONS)), url
    ),
    "async sdk": async_sdk,
    "async sdk, read whole": lambda url, spares: async_sdk(url, spares, whole=True),
    "adapter": adapter,
    "gateway": gateway,
    "boto3": boto3,
}


class Door:
    """One way in, and servers that speak the format that it takes."""

    def __init__(self, name, serve):
        self.name, self.serve = name, serve
        self.form = Converse if name == "boto3" else Chat
        self.path = ALL_PATHS[self.form.dialect]
        self.label = "application/vnd.amazon.eventstream" if name == "boto3" else None

    def server(self, *answers):
        return self.serve(lambda exchange: answers[exchange.number](exchange))

    def sends(self, text, ending, label=None):
        def answer(exchange):
            events = self.form().start(text) if text != WHOLE else self.form("b").whole(text)
            exchange.start(content_type=label or self.label)
            exchange.send(encode(self.form.dialect, events))
            getattr(exchange, ending)()

        return answer

    def open(self, first, *spares):
        fallbacks = [resumable.Endpoint(spare.url + self.path) for spare in spares]
        return DOORS[self.name](first.url + self.path, fallbacks)

    def read(self, *servers):
        with self.open(*servers) as items:
            return test_boto3.text_in(items) if self.name == "boto3" else text_of(items)


@pytest.fixture(params=DOORS)
def door(request, serve):
    return Door(request.param, serve)


def refuses(status):
    return lambda exchange: exchange.respond(status, json.dumps({"message": "Not today."}))


@pytest.mark.parametrize("label", [None, "text/plain", "application/json"])
@pytest.mark.parametrize("ending", ["cut", "end"])
def test_half_a_reply_is_healed_however_it_is_labelled(door, label, ending):
    server = door.server(door.sends(START, ending, label), door.sends(WHOLE, "end", label))
    assert (door.read(server), len(server.requests)) == (WHOLE, 2)


def test_refusal_reaches_the_caller_as_it_came(door):
    first, spare = door.server(refuses(400)), door.server()
    with pytest.raises(RefusedError, match=r"400.*Not today"):
        door.read(first, spare)
    assert (len(first.requests), spare.requests) == (1, [])


@pytest.mark.parametrize("outage", [refuses(503), lambda exchange: exchange.cut()])
def test_fallback_answers_before_the_stream_opens(door, outage):
    first = door.server(outage)
    assert (door.read(first, door.server(door.sends(WHOLE, "end"))), len(first.requests)) == (
        WHOLE,
        1,
    )


def test_fallback_finishes_the_answer(door):
    first = door.server(door.sends(START, "cut"), refuses(503))
    assert door.read(first, door.server(door.sends(WHOLE, "end"))) == WHOLE


@pytest.mark.parametrize("door", [d for d in DOORS if "whole" not in d], indirect=True)
def test_closing_early_hangs_up_and_asks_for_nothing_more(door):
    hung_up = threading.Event()

    def stalls(exchange):
        door.sends(START, "stall")(exchange)
        hung_up.set()

    server = door.server(stalls)
    with door.open(server) as items:
        next(items)
    assert eventually(hung_up.is_set) and len(server.requests) == 1
