"""The real servers behave as the other tests assume, seen through plain requests."""

import json
import re

import pytest
import requests

from resumable.testing import Cut, End, FeedServer, FlakyProxy

SSE = {"Accept": "text/event-stream"}


def field(name, text):
    return re.findall(rf"^{name}: ?(.*?)\r?$", text, re.MULTILINE)


def test_nchan_keeps_over_a_thousand_messages_and_resumes(nginx):
    messages = [f"m{n}" for n in range(1100)]
    for message in messages:
        nginx.publish("kept", message)
    with FlakyProxy(f"{nginx.url}/sub/kept", [Cut(events=3), Cut(events=1097)]) as proxy:
        first = requests.get(proxy.url, headers=SSE).text
        rest = requests.get(proxy.url, headers={**SSE, "Last-Event-ID": field("id", first)[-1]})
    assert field("data", first + rest.text) == messages


def test_nginx_has_ranges_unless_it_compresses(nginx):
    (nginx.www / "digits").write_bytes(b"0123456789" * 100)
    plain, zipped = (
        requests.get(f"{nginx.url}/{prefix}/digits", headers={"Range": "bytes=997-"})
        for prefix in ("files", "gzip")
    )
    assert (plain.status_code, plain.content) == (206, b"789")
    assert (zipped.status_code, zipped.headers["Content-Encoding"]) == (200, "gzip")


def test_reverse_proxy_forwards_to_its_port(reverse_proxy):
    with FeedServer(2) as feed:
        response = requests.get(reverse_proxy(feed.port, "proxy_http_version 1.1;").url)
    assert response.headers["Server"].startswith("nginx")
    assert field("id", response.text) == ["1", "2"]


@pytest.mark.parametrize("name", ["ollama", "llamacpp"])
def test_model_goes_on_from_a_prefill(request, name):
    url = f"{request.getfixturevalue(name).url}/v1/chat/completions"

    def pieces(messages, limit):
        body = {"model": "smol", "temperature": 0, "stream": True, "max_tokens": limit}
        text = requests.post(url, json={**body, "messages": messages}).content.decode()
        choices = [c for data in field("data", text)[:-1] for c in json.loads(data)["choices"]]
        return [piece for choice in choices if (piece := choice["delta"].get("content"))]

    ask = {"role": "user", "content": "What is the capital of France?"}
    whole = pieces([ask], 7)
    rest = pieces([ask, {"role": "assistant", "content": "".join(whole[:3])}], 4)
    assert "Paris" in "".join(whole)
    assert rest == whole[3:]


def test_mcp_resumes_a_post_by_get(mcp_server):
    url, version = f"{mcp_server.url}/mcp", "2025-11-25"
    headers = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": version}

    def post(url, **message):
        return requests.post(url, json={"jsonrpc": "2.0", **message}, headers=headers)

    client = {"name": "test", "version": "0"}
    hello = {"protocolVersion": version, "capabilities": {}, "clientInfo": client}
    opened = post(url, id="hello", method="initialize", params=hello)
    headers["MCP-Session-Id"] = opened.headers["MCP-Session-Id"]
    post(url, method="notifications/initialized")
    call = {"name": "count", "arguments": {"n": 4}, "_meta": {"progressToken": "p"}}
    with FlakyProxy(url, [End(events=3), End(events=3)]) as proxy:
        first = post(proxy.url, id="count", method="tools/call", params=call).text
        headers["Last-Event-ID"] = field("id", first)[-1]
        rest = requests.get(proxy.url, headers=headers, timeout=30).text
    assert re.findall(r'"progress":(\d)', first + rest) == ["1", "2", "3", "4"]
