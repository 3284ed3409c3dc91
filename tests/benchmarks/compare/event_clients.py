"""Each SSE client, used as its own docs advise. Each yields the data of the events that it gets.

The peers have no notion of an end marker or of a 204 as an end, so their caller stops at those.
"""

import time
from datetime import timedelta

import httpx
import httpx_sse
import ld_eventsource
import requests
import requests_sse
import sseclient
import stamina
from ld_eventsource.config import ConnectStrategy, ErrorStrategy
from ld_eventsource.errors import HTTPStatusError

import resumable
from tests.benchmarks.compare.verdict import TIMEOUT, UnsupportedError

TRIES = 5
"""For peers that leave the number of failures in a row to the caller."""


def ours(url, scenario):
    with resumable.events(url, method=scenario.method, timeout=TIMEOUT) as stream:
        for event in stream:
            yield event.data


def sseclient_py(url, scenario):
    """Its README's "Usage", inside the loop that "Reconnecting" describes in words."""
    last_id, failures = "", 0
    while True:
        headers = {"Accept": "text/event-stream"} | ({"Last-Event-ID": last_id} if last_id else {})
        try:
            with requests.request(
                scenario.method, url, headers=headers, stream=True, timeout=TIMEOUT
            ) as response:
                response.raise_for_status()
                if response.status_code == 204:
                    return
                for event in sseclient.SSEClient(response).events():
                    if event.event == "end":
                        return
                    last_id, failures = last_id if event.id is None else event.id, 0
                    yield event.data
        except (
            requests.ConnectionError,
            requests.Timeout,
            requests.exceptions.ChunkedEncodingError,
        ):
            pass
        failures += 1
        if failures > TRIES:
            raise ConnectionError("The caller gave up.")
        time.sleep(1)


def httpx_sse_recipe(url, scenario, widened=False):
    """Its README's "Handling reconnections"."""
    last_id, delay = "", 0.0

    @stamina.retry(on=httpx.TransportError if widened else httpx.ReadError)
    def events(client):
        nonlocal last_id, delay
        time.sleep(delay)
        headers = {"Last-Event-ID": last_id} if last_id else {}
        with httpx_sse.connect_sse(client, scenario.method, url, headers=headers) as source:
            if source.response.status_code == 204:
                return
            for event in source.iter_sse():
                last_id = event.id
                if event.retry is not None:
                    delay = event.retry / 1000
                if event.event == "end":
                    return
                yield event.data
        if widened:
            raise httpx.ReadError("The body ended before the end marker.")

    with httpx.Client(timeout=TIMEOUT) as client:
        yield from events(client)


def httpx_sse_widened(url, scenario):
    """The recipe as a careful user would mend it: any transport error or early end is retried."""
    return httpx_sse_recipe(url, scenario, widened=True)


def launchdarkly(url, scenario):
    """Its default `ErrorStrategy` never reconnects, so it gets a documented one that does."""
    if scenario.method != "GET":
        raise UnsupportedError
    connect = ConnectStrategy.http(url, urllib3_request_options={"timeout": TIMEOUT})
    strategy = ErrorStrategy.continue_with_max_attempts(TRIES)
    try:
        with ld_eventsource.SSEClient(connect, error_strategy=strategy) as client:
            for event in client.events:
                if event.event == "end":
                    return
                yield event.data
    except HTTPStatusError as error:
        if error.status != 204:
            raise


def requests_sse_source(url, scenario):
    """Its README's "Usage". With its default waits, giving up would take ten minutes."""
    wait = timedelta(seconds=0.5)
    try:
        with requests_sse.EventSource(url, scenario.method, wait, timeout=TIMEOUT) as source:
            for event in source:
                if event.type == "end":
                    return
                yield event.data
    except requests_sse.InvalidStatusCodeError as error:
        if error.status_code != 204:
            raise


CLIENTS = {
    "resumable": ours,
    "sseclient-py": sseclient_py,
    "httpx-sse": httpx_sse_recipe,
    "httpx-sse, widened": httpx_sse_widened,
    "launchdarkly-eventsource": launchdarkly,
    "requests-sse": requests_sse_source,
}
