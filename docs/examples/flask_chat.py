"""A chat that survives a reload. Run `python flask_chat.py`, and open http://127.0.0.1:5000."""

import os
import secrets

from chat_model import ask
from flask import Flask, abort, request, send_file, session

from resumable.server import Relay
from resumable.server.flask import respond

app = Flask(__name__)
app.config.update(
    SECRET_KEY=os.environ.get("SECRET_KEY") or secrets.token_hex(),
    SESSION_COOKIE_SAMESITE="Lax",
    MAX_CONTENT_LENGTH=64 * 1024,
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
    prompt = request.json.get("prompt") if isinstance(request.json, dict) else None
    if not isinstance(prompt, str):
        abort(400, 'Send {"prompt": "..."}.')
    return respond(relay, lambda: ask(prompt), owner=visitor())


@app.get("/replies/<reply_id>")
def read(reply_id):
    return respond(relay, None, owner=visitor(), stream_id=reply_id)


@app.post("/replies/<reply_id>/stop")
def stop(reply_id):
    return {"stopped": relay.cancel(reply_id, owner=visitor())}


if __name__ == "__main__":
    app.run()
