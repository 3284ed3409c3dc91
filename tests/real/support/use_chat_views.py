"""The views of `useChat`, in Flask and in Django. The `User` header names the owner."""

import json
import os
import signal
import threading
import time

import flask
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import JsonResponse
from django.urls import path

import resumable
from resumable.server import Relay
from resumable.server.django import respond as django_respond
from resumable.server.flask import respond as flask_respond
from resumable.server.use_chat import UseChat, openai_messages

chats = UseChat(Relay(os.environ["STORE_URL"]))


def fails():
    yield "Half"
    raise RuntimeError("The producer fails on purpose.")


def dies():
    yield "Half"
    time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGKILL)


def asks_for_approval():
    call = {"toolCallId": "c1", "toolName": "erase"}
    yield {"type": "tool-input-available", **call, "input": {}}
    yield {"type": "tool-approval-request", **call, "approvalId": "a1"}


def waits_after_a_tool():
    call = {"toolCallId": "c1", "toolName": "weather"}
    yield {"type": "tool-input-available", **call, "input": {}}
    yield {"type": "tool-output-available", **call, "output": 9}
    threading.Event().wait()


SCRIPTED = {"Fail": fails, "Die": dies, "Erase": asks_for_approval, "Wait": waits_after_a_tool}


def ask(body):
    messages = openai_messages(body["messages"])
    if scripted := SCRIPTED.get(messages[-1]["content"]):
        return scripted()
    url = os.environ["CALLER_URL" if messages[-1]["content"] == "Call" else "MODEL_URL"]
    request = {"model": "m", "messages": messages, "stream": True}
    return resumable.generate(f"{url}/v1/chat/completions", json=request)


flask_app = flask.Flask(__name__)


@flask_app.post("/api/chat")
def flask_send():
    request = flask.request
    return flask_respond(chats, lambda: ask(request.json), owner=request.headers["User"])


@flask_app.get("/api/chat/<chat_id>/stream")
def flask_resume(chat_id):
    return flask_respond(chats, None, owner=flask.request.headers["User"], stream_id=chat_id)


@flask_app.post("/api/chat/<chat_id>/stop")
def flask_stop(chat_id):
    return {"stopped": chats.cancel(chat_id, owner=flask.request.headers["User"])}


def django_send(request):
    owner = request.headers["User"]
    return django_respond(chats, request, lambda: ask(json.loads(request.body)), owner=owner)


def django_resume(request, chat_id):
    return django_respond(chats, request, None, owner=request.headers["User"], stream_id=chat_id)


def django_stop(request, chat_id):
    return JsonResponse({"stopped": chats.cancel(chat_id, owner=request.headers["User"])})


urlpatterns = [
    path("api/chat", django_send),
    path("api/chat/<chat_id>/stream", django_resume),
    path("api/chat/<chat_id>/stop", django_stop),
]
settings.configure(ALLOWED_HOSTS=["127.0.0.1"], ROOT_URLCONF=__name__, SECRET_KEY="unused")
django_app = get_wsgi_application()
