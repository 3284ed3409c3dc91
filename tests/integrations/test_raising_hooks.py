"""A response hook that calls `raise_for_status` prevents no recovery, and still has its say."""

import asyncio

import httpx2
import pytest

from resumable import Endpoint
from resumable.integrations.sdk import async_http_client, http_client
from tests.dialects.support import NO_WAIT, TEXT, body_for
from tests.integrations.test_handover import text_of
from tests.plain.support import PATHS, Model, cut_after, status

PATH = PATHS["openai_chat"]


def blocking(url, body, **options):
    hooks = {"response": [httpx2.Response.raise_for_status]}
    with http_client(event_hooks=hooks, retry=NO_WAIT, **options) as client:
        return client.post(url + PATH, json=body)


def under_asyncio(url, body, **options):
    async def check(response):
        response.raise_for_status()

    async def post():
        hooks = {"response": [check]}
        async with async_http_client(event_hooks=hooks, retry=NO_WAIT, **options) as client:
            return await client.post(url + PATH, json=body)

    return asyncio.run(post())


def said(response):
    if "json" in response.headers["content-type"]:
        return response.json()["choices"][0]["message"]["content"]
    return text_of(response.text.splitlines())


@pytest.fixture(params=[blocking, under_asyncio])
def post(request):
    return request.param


@pytest.fixture
def first():
    with Model(TEXT, diverge=False) as model:
        yield model


DOWN = status(503, {"Why": "surchargé"})
RETIRED = status(404, code="model_not_found", message="The model `m` does not exist.")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("refusal", [DOWN, RETIRED], ids=["down", "retired"])
def test_fallback_answers(post, first, stream, refusal):
    with Model("From the spare.") as spare:
        body, fallbacks = body_for("openai_chat", stream=stream), [spare.endpoint()]
        response = post(first.then(refusal).url, body, fallbacks=fallbacks)
    assert said(response) == "From the spare."


def test_refused_reconnect_is_tried_again(post, first):
    first.then(cut_after(4), status(503))
    assert said(post(first.url, body_for("openai_chat", stream=True, temperature=0))) == TEXT


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("code", [400, 503])
@pytest.mark.parametrize("spares", [0, 1])
def test_hooks_error_stands_if_nothing_does_better(post, first, serve, stream, code, spares):
    fallbacks = [Endpoint(serve(status(500)).url + PATH)] * spares
    body = body_for("openai_chat", stream=stream)
    with pytest.raises(httpx2.HTTPStatusError) as caught:
        post(first.then(status(code)).url, body, fallbacks=fallbacks)
    assert caught.value.response.status_code == code


@pytest.mark.parametrize("stream", [False, True])
def test_wrong_path_goes_to_no_fallback(post, first, stream):
    first.then(lambda exchange: exchange.respond(404, "404 page not found"))
    with Model() as spare, pytest.raises(httpx2.HTTPStatusError):
        post(first.url, body_for("openai_chat", stream=stream), fallbacks=[spare.endpoint()])
    assert not spare.requests


@pytest.mark.parametrize("stream", [False, True])
def test_side_effect_that_may_have_run_goes_to_no_fallback(post, first, stream):
    envoy = "upstream connect error or disconnect/reset before headers. reset reason: termination"
    body = body_for("openai_chat", stream=stream, tools=[{"type": "mcp"}])
    first.then(lambda exchange: exchange.respond(503, envoy))
    with Model() as spare, pytest.raises(httpx2.HTTPStatusError):
        post(first.url, body, fallbacks=[spare.endpoint()])
    assert not spare.requests


@pytest.mark.parametrize("stream", [False, True])
def test_hooks_error_stands_for_an_endpoint_that_is_known_to_be_down(post, serve, stream):
    down, spare = serve(status(503)), serve(status(500))
    for _ in range(5):
        with pytest.raises(httpx2.HTTPStatusError):
            body = body_for("openai_chat", stream=stream)
            post(down.url, body, fallbacks=[Endpoint(spare.url + PATH)])
