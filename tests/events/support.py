"""Lines and answers as the servers of the known feeds send them."""

import json
from dataclasses import replace
from urllib.parse import parse_qsl, urlsplit

import resumable
from tests.core.support import cut, status, tidy

PODS = "/api/v1/namespaces/demo/pods?watch=1"
CHANGES = "/demo/_changes?feed=continuous"
WATCH = "/v3/watch"
KEYS = {"create_request": {"key": "YS8=", "range_end": "YTA="}}
STOP = status(204)


def ndjson(*values):
    return "".join(f"{json.dumps(value)}\n" for value in values)


def closes(*values):
    return tidy(ndjson(*values), content_type="application/json")


def breaks(*values):
    return cut(ndjson(*values), content_type="application/json")


def queries(server, name):
    return [dict(parse_qsl(urlsplit(r.url).query)).get(name) for r in server.requests]


def pod(name, version):
    return {"metadata": {"name": name, "namespace": "demo", "resourceVersion": str(version)}}


def change(version, kind="ADDED"):
    return {"type": kind, "object": pod(f"p{version}", version)}


def listing(version, *pods, more=None):
    metadata = {"resourceVersion": str(version), "continue": more}
    body = {"kind": "PodList", "apiVersion": "v1", "metadata": metadata, "items": pods}
    return status(200, json.dumps(body, indent=2), content_type="application/json")


def names(events):
    return [event.json()["object"]["metadata"]["name"] for event in events]


def etcd(revision, *changed, **fields):
    events = {"events": [{"kv": {"mod_revision": str(n)}} for n in changed]} if changed else {}
    return {"result": {"header": {"revision": str(revision)}, **events, **fields}}


def row(n):
    return {"seq": f"{n}-g1A", "id": f"d{n}", "changes": [{"rev": "1-a"}]}


def ntfy(event, time, id_="random"):
    kept = {"expires": time + 100, "message": id_} if event == "message" else {}
    return {"id": id_, "time": time, "event": event, "topic": "demo", **kept}


def cluster(exchange):
    """Two pods and one change. A 204 then ends the watch, which a real cluster never does."""
    steps = {None: listing(7, pod("a", 5), pod("b", 3)), "7": closes(change(8)), "8": STOP}
    steps[exchange.query.get("resourceVersion")](exchange)


class Rerouted(resumable.Urllib3Transport):
    """A stored sample names http://127.0.0.1, and a test's server has another port each time."""

    def __init__(self, server):
        super().__init__()
        self._url = server.url

    def send(self, request, abort):
        url = self._url + request.url.removeprefix("http://127.0.0.1")
        return super().send(replace(request, url=url), abort)
