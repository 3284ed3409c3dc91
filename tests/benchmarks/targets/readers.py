"""Each SSE client, in the fastest way that its docs show. Each calls `take` with an event's data.

Connection pools are made once, outside the timing, wherever a client lets them be shared.
"""

import ssl

import httpx
import httpx_sse
import ld_eventsource
import requests
import requests_sse
import sseclient
import urllib3
from ld_eventsource.config import ConnectStrategy

import resumable
from tests.benchmarks.targets.row import OURS

POOL = urllib3.PoolManager(ssl_context=ssl.create_default_context())
SESSION, HTTPX = requests.Session(), httpx.Client()
CLIENT = resumable.Client()


def ours(url, take):
    with CLIENT.events(url) as stream:
        for event in stream:
            take(event.data)


def launchdarkly(url, take):
    """It reads to the body's end, since that is what gives its connection back to the pool."""
    with ld_eventsource.SSEClient(ConnectStrategy.http(url, pool=POOL)) as client:
        for event in client.events:
            if event.event != "end":
                take(event.data)


def sseclient_py(url, take):
    """Over urllib3. A requests response would be iterated 128 bytes at a time."""
    with POOL.request("GET", url, preload_content=False) as response:
        for event in sseclient.SSEClient(response.stream()).events():
            if event.event == "end":
                break
            take(event.data)


def httpx_sse_source(url, take):
    with httpx_sse.connect_sse(HTTPX, "GET", url) as source:
        for event in source.iter_sse():
            if event.event == "end":
                break
            take(event.data)


def requests_sse_source(url, take):
    with requests_sse.EventSource(url, session=SESSION) as source:
        for event in source:
            if event.type == "end":
                break
            take(event.data)


READERS = {
    OURS: ours,
    "launchdarkly-eventsource": launchdarkly,
    "sseclient-py": sseclient_py,
    "httpx-sse": httpx_sse_source,
    "requests-sse": requests_sse_source,
}
