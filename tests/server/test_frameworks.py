"""Flask and Django, in one gunicorn worker."""

import importlib
import sys
import time
import uuid
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import requests

from resumable.server import Incoming
from resumable.wire.sse import SSEDecoder
from tests.server.support import eventually, serve_views, summary

both_frameworks = pytest.mark.parametrize("framework", ["flask", "django"])


@pytest.fixture(scope="module")
def wsgi(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wsgi")
    with serve_views(directory, "memory://", "--threads=2", heartbeat=0.02) as url:
        yield url


@pytest.fixture(scope="module")
def asgi(tmp_path_factory):
    directory = tmp_path_factory.mktemp("asgi")
    with serve_views(directory, "memory://", "-k=asgi", "--asgi-lifespan=off", app="asgi") as url:
        yield url


@pytest.fixture
def endless(tmp_path):
    """Open a stream that sends one event and never ends, and check that the event arrives."""

    def open_stream(url):
        order = {"runs": str(tmp_path / "runs"), "count": 1, "hang": True}
        response = requests.post(url, json=order, stream=True, timeout=20)
        responses.enter_context(response)
        assert "gzip" in response.request.headers["Accept-Encoding"]
        decoder, events = SSEDecoder(), []
        while not events:
            events = decoder.feed(response.raw.read1(decode_content=True))
        assert summary(events) == ["0 é\n"]
        return response

    with ExitStack() as responses:
        yield open_stream


def read(response):
    return summary(SSEDecoder().feed(response.content))


def notes(url):
    return requests.get(f"{url}/notes").json()


@both_frameworks
def test_events_are_not_held_by_gzip_middleware_and_nginx_is_told(wsgi, endless, framework):
    response = endless(f"{wsgi}/{framework}/count")
    assert response.headers["X-Accel-Buffering"] == "no"
    assert response.headers["Content-Type"] == "text/event-stream; charset=utf-8"


@both_frameworks
def test_departed_reader_frees_its_thread(wsgi, endless, framework):
    for _ in range(4):
        endless(f"{wsgi}/{framework}/count").close()
    assert requests.get(f"{wsgi}/notes", timeout=20).ok


def test_asgi_holds_no_events_and_frees_the_threads_of_departed_readers(asgi, endless):
    # More than the event loop's default pool has threads.
    responses = [endless(f"{asgi}/django/count") for _ in range(34)]
    assert notes(asgi)["threads"].count("resumable-reader") == 34
    for response in responses:
        response.close()
    eventually(lambda: not {"resumable-reader", "resumable-follower"} & {*notes(asgi)["threads"]})


def test_asgi_resumes_and_refuses_as_wsgi_does(asgi, tmp_path):
    def post(headers, count=2):
        order = {"runs": str(tmp_path / "runs"), "count": count}
        return requests.post(f"{asgi}/django/count", json=order, headers=headers)

    first, _, end = SSEDecoder().feed(post({}).content)
    assert read(post({"Last-Event-ID": first.id})) == ["1 é\n", "<end>"]
    assert post({"Last-Event-ID": end.id}).status_code == 204
    assert post({"Last-Event-ID": first.id}, count=3).status_code == 409


@both_frameworks
def test_form_is_the_same_request_only_with_the_same_fields_and_files(wsgi, framework):
    headers = {"Resumable-Stream-Id": uuid.uuid4().hex}

    def post(text, file):
        url = f"{wsgi}/{framework}/form"
        return requests.post(url, {"text": text}, files={"file": file}, headers=headers)

    assert read(post("a", "b")) == read(post("a", "b")) == ["a", "b", "<end>"]
    assert post("other", "b").status_code == post("a", "other").status_code == 409


def test_flask_producer_has_the_request_and_its_context_is_torn_down(wsgi):
    assert read(requests.get(f"{wsgi}/flask/context?note=hi")) == ["hi /flask/form", "<end>"]
    eventually(lambda: notes(wsgi)["teardowns"] == ["hi"])


def test_django_producer_keeps_the_language_and_its_connection_is_closed(wsgi):
    assert read(requests.get(f"{wsgi}/django/context")) == ["Ja", "<end>"]
    eventually(lambda: notes(wsgi)["open"] == [False])


@pytest.mark.parametrize("threaded", [True, False])
def test_only_a_single_threaded_worker_limits_responses_by_default(relay, monkeypatch, threaded):
    request = Incoming.from_environ({"REQUEST_METHOD": "GET", "wsgi.multithread": threaded})
    relay.reserve("s", owner=None)
    body = relay.respond(request, None, owner=None, stream_id="s").body
    now = time.monotonic()
    clock = SimpleNamespace(monotonic=lambda: now + 26)
    monkeypatch.setattr("resumable.server._body.time", clock)
    next(body)
    relay.publish("s", ["late"], owner=None)
    assert (b"late" in b"".join(body)) == threaded


@pytest.mark.parametrize(("name", "missing"), [("flask", "flask"), ("django", "django.db")])
def test_missing_framework_is_named(monkeypatch, name, missing):
    monkeypatch.setitem(sys.modules, missing, None)
    monkeypatch.delitem(sys.modules, f"resumable.server.{name}", raising=False)
    with pytest.raises(ImportError, match=f"pip install {name}"):
        importlib.import_module(f"resumable.server.{name}")
