"""A chat that survives a reload. Run `python flask_chat.py`, and open http://127.0.0.1:5000."""

import os
import secrets

from chat_shared import BAD_BODY, MAX_BODY_BYTES, ask, messages_in, secret_key, stop_reply
from flask import Flask, abort, request, send_file, session

from resumable.server import Relay
from resumable.server.flask import respond

app = Flask(__name__)
app.config.update(
    SECRET_KEY=secret_key(),
    SESSION_COOKIE_SAMESITE="Lax",
    MAX_CONTENT_LENGTH=MAX_BODY_BYTES,
)
relay = Relay(os.environ.get("STORE_URL", "sqlite:///streams.db"))


def visitor():
    """Stands in for a signed-in user's id."""
    return session.setdefault("visitor", secrets.token_hex(16))


@app.get("/")
def page():
    visitor()
    return send_file("chat.html")


@app.post("/replies")
def start():
    if not (messages := messages_in(request.json)):
        abort(400, BAD_BODY)
    return respond(relay, lambda: ask(messages), owner=visitor())


@app.get("/replies/<int:reply_id>")
def read(reply_id):
    # A new EventSource cannot set Last-Event-ID, so the page puts its position in the URL.
    request.environ.setdefault("HTTP_LAST_EVENT_ID", request.args.get("after", ""))
    return respond(relay, None, owner=visitor(), stream_id=reply_id)


@app.post("/replies/<int:reply_id>/stop")
def stop(reply_id):
    return {"stopped": stop_reply(relay, reply_id, visitor())}


if __name__ == "__main__":
    app.run()
