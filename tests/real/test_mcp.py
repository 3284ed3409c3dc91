"""A tool call on the `mcp` package's server, cut on its way."""

import pytest
import requests

import resumable
from resumable.testing import Cut, End, FlakyProxy, Reset

ACCEPT = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-11-25"}
STEPS = 8


@pytest.fixture
def session(mcp_server):
    url, client = f"{mcp_server.url}/mcp", {"name": "test", "version": "0"}
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}
    message = {"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": hello}
    opened = requests.post(url, json=message, headers=ACCEPT)
    headers = ACCEPT | {"MCP-Session-Id": opened.headers["MCP-Session-Id"]}
    ready = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    requests.post(url, json=ready, headers=headers).raise_for_status()
    return url, headers


def count(url, headers, **options):
    call = {"name": "count", "arguments": {"n": STEPS}, "_meta": {"progressToken": "p"}}
    return resumable.events(
        url,
        json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call},
        headers=headers,
        strategy=resumable.Cursor(method="GET", echo=["MCP-Session-Id"], allow_gaps=True),
        until=lambda event: bool(event.data) and "method" not in event.json(),
        total_timeout=30,
        **options,
    )


@pytest.mark.parametrize(
    "faults",
    [
        *([Cut(events=place)] for place in range(1, STEPS + 2)),
        [End(events=4), Reset(events=2), Cut(events=0), Cut(events=2)],
    ],
    ids=repr,
)
def test_call_runs_once_and_all_its_messages_arrive(session, faults):
    url, headers = session
    with FlakyProxy(url, faults) as proxy:
        stream = count(proxy.url, headers)
        steps = [event.json()["params"]["progress"] for event in stream if event.data]
    assert steps == list(range(1, STEPS + 1))
    assert stream.end_event.json()["result"]["content"][0]["text"] == f"Counted to {STEPS}."
    assert [request.method for request in proxy.requests] == ["POST"] + ["GET"] * len(faults)


def test_session_that_has_ended_is_expired(session):
    url, headers = session
    with FlakyProxy(url, [Cut(events=3)]) as proxy, pytest.raises(resumable.ExpiredError):
        list(count(proxy.url, headers, on_recovery=lambda _: requests.delete(url, headers=headers)))
