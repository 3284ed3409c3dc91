"""The same views in Flask and in Django, for gunicorn to serve under /flask and /django."""

import json
import os
import threading
import time

import flask
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.db import connections
from django.http import JsonResponse
from django.urls import path
from django.utils import translation

from resumable.server import Relay
from resumable.server import _body as body
from resumable.server.django import respond as django_respond
from resumable.server.flask import respond as flask_respond

# Twenty reconnects at the real pace would take five seconds.
body.RETRY_MS = 1

relay = Relay(os.environ["STORE_URL"], **json.loads(os.environ["RELAY_OPTIONS"]))
notes = {"connections": [], "teardowns": []}


def count(order):
    """Write this process's id to `runs`, send `count` numbers, and then end or hang."""
    with open(order["runs"], "a") as runs:
        print(os.getpid(), file=runs)
    for n in range(order["count"]):
        time.sleep(order.get("delay", 0))
        yield f"{n} é\n"
    if order.get("hang"):
        threading.Event().wait()


flask_app = flask.Flask(__name__)


@flask_app.post("/flask/count")
def flask_count():
    return flask_respond(relay, lambda: count(flask.request.json), owner="ann")


@flask_app.get("/flask/count")
def flask_count_by_get():
    return flask_respond(relay, lambda: count(json.loads(flask.request.args["order"])), owner="ann")


@flask_app.post("/flask/form")
def flask_form():
    text = flask.request.form["text"]
    return flask_respond(
        relay, lambda: [text, flask.request.files["file"].read().decode()], owner=1
    )


@flask_app.get("/flask/context")
def flask_context():
    def produce():
        time.sleep(0.05)
        flask.g.note = flask.request.args["note"]
        yield f"{flask.g.note} {flask.url_for('flask_form')}"

    return flask_respond(relay, produce, owner=None)


@flask_app.teardown_appcontext
def note_teardown(error):
    if "note" in flask.g:
        notes["teardowns"].append(flask.g.note)


def django_count(request):
    return django_respond(relay, request, lambda: count(json.loads(request.body)), owner="ann")


def django_form(request):
    text = request.POST["text"]
    return django_respond(
        relay, request, lambda: [text, request.FILES["file"].read().decode()], owner=1
    )


def django_context(request):
    def produce():
        notes["connections"].append(connections["default"])
        connections["default"].ensure_connection()
        yield translation.gettext("Yes")

    with translation.override("de"):
        return django_respond(relay, request, produce, owner=None)


def django_notes(request):
    return JsonResponse(
        {
            "open": [each.connection is not None for each in notes["connections"]],
            "teardowns": notes["teardowns"],
            "threads": [thread.name.partition("_")[0] for thread in threading.enumerate()],
        }
    )


settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["APP_DB"]}},
    MIDDLEWARE=["django.middleware.gzip.GZipMiddleware"],
    ROOT_URLCONF=__name__,
)
urlpatterns = [
    path("django/count", django_count),
    path("django/form", django_form),
    path("django/context", django_context),
    path("notes", django_notes),
]
django_app = get_wsgi_application()
asgi = get_asgi_application()


def wsgi(environ, start_response):
    app = flask_app if environ["PATH_INFO"].startswith("/flask") else django_app
    return app(environ, start_response)
