"""Every way to sit under an SDK: `httpx` or `httpx2`, blocking or async, client or transport."""

import asyncio
import json
from itertools import product

import httpx
import httpx2
import pytest

import resumable
from resumable.integrations.sdk import async_http_client, http_client, http_transport
from resumable.testing import Cut, End
from resumable.wire.framing import DECODERS
from tests.dialects.assemblers import assemble
from tests.dialects.support import NO_WAIT, PATHS, TEXT, body_for
from tests.integrations.support import TLS

FLAVOURS = list(product([httpx, httpx2], ["blocking", "async"], ["client", "transport"]))


@pytest.fixture(params=FLAVOURS, ids=lambda f: "-".join([f[0].__name__, *f[1:]]))
def post(request):
    """Streams one POST and returns the response, read. `theirs` are options for the client."""
    library, mode, form = request.param

    def make(theirs, ours):
        ours = {"retry": NO_WAIT, "verify": TLS, **ours}
        if form == "client":
            return (http_client if mode == "blocking" else async_http_client)(
                library, **ours, **theirs
            )
        kind = library.Client if mode == "blocking" else library.AsyncClient
        return kind(transport=http_transport(library, **ours), follow_redirects=True, **theirs)

    def post(url, body, theirs=(), **ours):
        async def read():
            async with client, client.stream("POST", url, json=body) as response:
                await response.aread()
            return response

        client = make(dict(theirs), ours)
        if mode == "async":
            return asyncio.run(read())
        with client, client.stream("POST", url, json=body) as response:
            response.read()
        return response

    post.library = library
    return post


def streamed(dialect, **extra):
    return body_for(dialect, stream=True, **extra)


def text_in(response, dialect):
    decoder = DECODERS["ndjson" if dialect == "ollama" else "sse"]()
    return assemble(dialect, decoder.feed(response.content)).text


@pytest.mark.parametrize("dialect", ["openai_chat", "ollama"])
def test_cut_reply_is_whole(rig, post, dialect):
    rig = rig(proxied=False)
    rig.plan(Cut(events=5), End(events=4))
    response = post(rig.proxy.url + PATHS[dialect], streamed(dialect))
    assert text_in(response, dialect) == TEXT
    assert len(response.extensions["resumable.reply"].recoveries) == 2
    assert response.elapsed.total_seconds() > 0


@pytest.mark.parametrize("dialect", ["openai_chat", "ollama"])
def test_uncut_reply_is_what_the_server_sent(rig, serve, post, dialect):
    path, body = PATHS[dialect], streamed(dialect)
    stock = httpx.post(rig(proxied=False).model.url + path, json=body, verify=TLS)
    kind = stock.headers["Content-Type"]
    server = serve(lambda exchange: exchange.respond(200, stock.content, content_type=kind))
    assert post(server.url + path, body).content == stock.content
    assert [request.json() for request in server.requests] == [body]


@pytest.mark.parametrize("failure", ["status", "no answer", "cut"])
def test_fallback_gets_nothing_of_the_clients(rig, serve, post, failure):
    first, spare, path = rig(proxied=False), rig(proxied=False).model, PATHS["openai_chat"]
    spare.headers = {"Set-Cookie": "spare=1"}
    first.plan(Cut(events=5), *[Cut(events=0)] * 9)
    url = {
        "status": lambda: serve(lambda exchange: exchange.respond(503)).url,
        "no answer": lambda: serve(lambda exchange: exchange.cut()).url,
        "cut": lambda: first.model.url,
    }[failure]()
    own = {"auth": ("me", "secret"), "cookies": {"c": "secret"}, "headers": {"X-Key": "secret"}}
    fallbacks = [resumable.Endpoint(spare.url + path, headers={"X-Spare": "1"})]
    response = post(url + path, streamed("openai_chat"), own, fallbacks=fallbacks)
    assert text_in(response, "openai_chat") == TEXT
    assert "Set-Cookie" not in response.headers and spare.requests
    for request in spare.requests:
        assert not {"Authorization", "Cookie", "X-Key"} & {n.title() for n in request.headers}
        assert request.headers["X-Spare"] == "1"


@pytest.mark.parametrize("fallbacks", [0, 1])
def test_refusal_goes_back_as_it_came(serve, post, fallbacks):
    server, path = serve(lambda exchange: exchange.respond(400, "No.")), PATHS["openai_chat"]
    spares = [resumable.Endpoint(server.url + path)] * fallbacks
    response = post(server.url + path, streamed("openai_chat"), fallbacks=spares)
    assert (response.status_code, response.text, len(server.requests)) == (400, "No.", 1)


def test_conversation_goes_on_from_the_generation_that_finished(rig, post):
    rig, name = rig(proxied=False), "openai_responses"
    rig.plan(Cut(events=8))
    last = post(rig.proxy.url + PATHS[name], streamed(name)).text.splitlines()[-2]
    shown = json.loads(last.removeprefix("data: "))["response"]["id"]
    finished = f"resp_{rig.model.generations[1].id}"  # A third may have borne out its end.
    post(rig.proxy.url + PATHS[name], streamed(name, previous_response_id=shown))
    assert rig.model.requests[-1].json()["previous_response_id"] == finished != shown


def test_failure_is_the_librarys_error_and_ours(rig, post):
    rig = rig(proxied=False)
    rig.plan(Cut(events=5))
    with pytest.raises(post.library.ReadError) as caught:
        post(rig.proxy.url + PATHS["ollama"], streamed("ollama"), max_generations=0)
    assert isinstance(caught.value, resumable.RetriesExhaustedError)
    assert caught.value.partial and TEXT.startswith(caught.value.partial)


def test_keys_stay_at_their_origin(rig, serve, post):
    rig, path = rig(proxied=False), PATHS["openai_chat"]
    rig.plan(Cut(events=5))
    home = serve(lambda exchange: exchange.respond(307, headers={"Location": rig.model.url + path}))
    theirs = {"headers": {"x-api-key": "k"}}
    response = post(home.url + path, streamed("openai_chat", temperature=0), theirs)
    assert text_in(response, "openai_chat") == TEXT
    assert ["x-api-key" in request.headers for request in rig.model.requests] == [False] * 2


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_timeout_that_nobody_has_set_leaves_a_model_time_to_think(library):
    def read_timeout(client, **options):
        return client.build_request("GET", "/", **options).extensions["timeout"]["read"]

    client = http_client(library, verify=TLS)
    assert (read_timeout(client), read_timeout(client, timeout=5)) == (600, 5)
    assert read_timeout(http_client(library, verify=TLS, timeout=5)) == 5
    client.timeout = 7
    assert read_timeout(client) == 7


def test_other_library_is_named():
    with pytest.raises(resumable.UsageError, match="httpx or httpx2"):
        http_client(json)
    with pytest.raises(resumable.UsageError, match=r"use http_transport\(httpx\)"):
        httpx.Client(transport=http_transport()).get("http://127.0.0.1")


def test_option_that_would_do_nothing_is_refused():
    with pytest.raises(resumable.UsageError, match="headers="):
        http_transport(headers={"X-Team": "a"})
    with pytest.raises(resumable.UsageError, match="async def"):
        async_http_client(on_recovery=asyncio.sleep)
