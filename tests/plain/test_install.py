import asyncio

import httpx
import httpx2
import openai
import pytest

from resumable import UsageError
from resumable.integrations.sdk import http_client, http_transport, install, uninstall
from tests.dialects.support import NO_WAIT, TEXT, body_for
from tests.integrations.support import TLS
from tests.plain.support import PATHS, cut_after, status

CHAT, BODY = PATHS["openai_chat"], body_for("openai_chat")


@pytest.fixture(autouse=True)
def leave_nothing_installed():
    yield
    uninstall()


def host_of(server):
    return server.url.removeprefix("http://")


def post(server, **options):
    with httpx2.Client(verify=TLS, **options) as client:
        return client.post(server.url + CHAT, json=BODY)


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_clients_that_were_built_earlier_are_protected(first, spare, library):
    client, async_client = library.Client(verify=TLS), library.AsyncClient(verify=TLS)
    install(fallbacks={host_of(first): [spare.endpoint()]}, retry=NO_WAIT)
    first.then(cut_after(5), None, status(503), cut_after(5))
    url, streamed = first.url + CHAT, BODY | {"stream": True}

    async def both():
        async with async_client:
            return [await async_client.post(url, json=body) for body in (BODY, streamed)]

    with client, client.stream("POST", url, json=streamed) as response:
        assert response.read().endswith(b"data: [DONE]\n\n")
    plain, read_at_once = asyncio.run(both())
    assert plain.json()["choices"][0]["message"]["content"] == TEXT
    assert read_at_once.content.endswith(b"data: [DONE]\n\n")


def test_uninstall_puts_back_what_was_there(first, spare):
    before = [
        kind.send for module in (httpx, httpx2) for kind in (module.Client, module.AsyncClient)
    ]
    for _ in range(2):
        install(fallbacks={host_of(first): [spare.endpoint()]})
    uninstall()
    after = [
        kind.send for module in (httpx, httpx2) for kind in (module.Client, module.AsyncClient)
    ]
    assert after == before
    assert post(first.then(status(503))).status_code == 503


def test_uninstall_spares_a_later_patch(first, spare):
    install(fallbacks={host_of(first): [spare.endpoint()]})
    seen, ours = [], httpx2.Client.send
    httpx2.Client.send = lambda *given, **more: seen.append(1) or ours(*given, **more)
    try:
        uninstall()
        assert post(first.then(status(503))).status_code == 503
        install(fallbacks={host_of(first): [spare.endpoint()]})
        assert post(first.then(status(503))).status_code == 200
    finally:
        httpx2.Client.send = ours
    assert (len(seen), len(spare.requests)) == (2, 1)


def test_prompt_goes_only_to_the_fallbacks_of_its_host(first, spare, models):
    private = models().then(status(503))
    install(fallbacks={host_of(first): [spare.endpoint()], "api.example": [spare.endpoint()]})
    assert post(private).status_code == 503 and spare.requests == []


def test_host_with_a_port_comes_before_the_bare_host(first, spare, models):
    other = models().then(status(503))
    install(fallbacks={" 127.0.0.1": [spare.endpoint()], host_of(other): []})
    assert [post(server).status_code for server in (first.then(status(503)), other)] == [200, 503]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"fallbacks": []}, "private server"),
        ({"fallbacks": {"https://api.example/v1": []}}, "host"),
        ({"fallbacks": {"*": []}}, "host"),
        ({"fallbacks": {"api.example:https": []}}, "host"),
        ({"fallbacks": {"api.example": ["http://127.0.0.1/v1/messages"]}}, "Endpoint"),
        ({"timeout": 5}, "timeout"),
    ],
)
def test_mistake_is_refused_and_installs_nothing(options, problem):
    before = httpx2.Client.send
    with pytest.raises(UsageError, match=problem):
        install(**options)
    assert httpx2.Client.send is before


def test_other_requests_are_not_touched(serve):
    elsewhere = serve(lambda exchange: exchange.respond(200))
    server = serve(lambda exchange: exchange.respond(307, headers={"Location": elsewhere.url}))
    install(always_stream=True)
    with httpx2.Client(verify=TLS, follow_redirects=True) as client:
        client.post(f"{server.url}/rooms/1/messages", json={"a": 1}, headers={"X-Mine": "1"})
        assert client.event_hooks == {"request": [], "response": []}
    assert elsewhere.requests[0].headers["X-Mine"] == "1"


class Wrapper(httpx2.BaseTransport):
    def __init__(self, inner):
        self.handle_request, self.close = inner.handle_request, inner.close


@pytest.mark.parametrize("way", ["client", "transport", "wrapped transport"])
def test_nothing_is_wrapped_twice(first, way):
    options = {"retry": NO_WAIT, "max_generations": 1, "always_stream": True}
    install(**options)
    ours = (http_client if way == "client" else http_transport)(verify=TLS, **options)
    if way != "client":
        ours = httpx2.Client(transport=ours if way == "transport" else Wrapper(ours))
    first.then(*[cut_after(3)] * 9)
    with ours, pytest.raises(openai.APIConnectionError):
        client = openai.OpenAI(base_url=f"{first.url}/v1", api_key="k", http_client=ours)
        list(client.chat.completions.create(**BODY, stream=True))
    assert len(first.generations) == 2


def test_client_that_is_ours_keeps_its_own_fallbacks(first, spare, models):
    own = models()
    install(fallbacks={host_of(first): [spare.endpoint()]})
    ours = http_transport(verify=TLS, fallbacks=[own.endpoint()])
    assert post(first.then(status(503)), transport=ours).status_code == 200
    assert (len(own.requests), spare.requests) == (1, [])
