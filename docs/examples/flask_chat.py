"""A chat that survives a reload. Run `python flask_chat.py`, and open http://127.0.0.1:5000."""

import secrets

import chat_shared as chat
from flask import Flask, abort, request, send_file, session

from resumable.server.flask import respond

app = Flask(__name__)
app.config.update(
    SECRET_KEY=chat.secret_key(),
    SESSION_COOKIE_SAMESITE="Lax",
    MAX_CONTENT_LENGTH=chat.MAX_BODY_BYTES,
)
relay = chat.open_relay()


def visitor():
    """Stands in for a signed-in user's id."""
    return session.setdefault("visitor", secrets.token_hex(16))


@app.get("/")
def page():
    visitor()
    return send_file("chat.html")


@app.post("/replies")
def start():
    if not (messages := chat.messages_in(request.json)):
        abort(400, chat.BAD_BODY)
    return respond(relay, lambda: chat.ask(messages), owner=visitor())


@app.get("/replies/<int:reply_id>")
def read(reply_id):
    # A new EventSource cannot set Last-Event-ID, so the page puts its position in the URL.
    request.environ.setdefault("HTTP_LAST_EVENT_ID", request.args.get("after", ""))
    return respond(relay, None, owner=visitor(), stream_id=reply_id)


@app.post("/replies/<int:reply_id>/stop")
def stop(reply_id):
    return {"stopped": chat.stop_reply(relay, reply_id, visitor())}


if __name__ == "__main__":
    app.run()
