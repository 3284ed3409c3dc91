"""What both chats share. The model is fake, unless MODEL_URL names a chat completions endpoint."""

import os
import re
import secrets
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import resumable
from resumable.server import Relay, Source

MAX_BODY_BYTES = 1024 * 1024
BAD_BODY = 'Send {"messages": [{"role": "user", "content": "Hello"}]}.'
NOTES = {
    "length": "The reply was cut short by the token limit.",
    "content_filter": "The reply was ended by a content filter.",
}

SCRIPT = (
    "This reply comes from a fake model, one word at a time. It runs in a thread on the server, "
    "which writes each word to a store. Your browser only reads from that store.\n\n"
    "So go ahead and reload the page, or turn the network off for a moment. The model will not "
    "notice, and you will get every word once, in order.\n\n"
    "Only the Stop button stops it, whichever worker the click happens to reach."
)


def open_relay():
    # A short lease tells readers soon that a restart has ended their reply.
    return Relay(os.environ.get("STORE_URL", "sqlite:///streams.db"), lease=3)


def messages_in(body):
    """The chat so far, or `None` if the body is not what the page sends."""
    try:
        messages = [{"role": each["role"], "content": each["content"]} for each in body["messages"]]
    except (KeyError, TypeError):
        return None
    for message in messages:
        if message["role"] not in ("user", "assistant") or not isinstance(message["content"], str):
            return None
    return messages or None


def ask(messages):
    if not (url := os.environ.get("MODEL_URL")):
        return fake_reply(messages)
    body = {"model": os.environ.get("MODEL", "fake"), "messages": messages, "stream": True}
    headers = {"Authorization": f"Bearer {os.environ.get('MODEL_KEY', 'unused')}"}
    reply = resumable.generate(url, json=body, headers=headers)
    return Source(with_note(reply), close=reply.cancel)


def with_note(reply):
    """The reply's text, and then what the text alone does not show."""
    yield from reply
    if reply.refusal:
        yield resumable.Event(f"The model refused: {reply.refusal}", "note")
    elif note := NOTES.get(reply.finish_reason):
        yield resumable.Event(note, "note")


def fake_reply(messages):
    if len(messages) > 1:
        first = messages[0]["content"][:80]
        yield f"I was sent {len(messages)} messages, of which the first began “{first}”.\n\n"
    for word in re.findall(r"\S+\s*", SCRIPT):
        time.sleep(0.08)
        yield word


def stop_reply(relay, reply_id, owner):
    """Stop a reply, even one whose request is still on its way, so that it never starts."""
    relay.reserve(reply_id, owner=owner)
    return relay.cancel(reply_id, owner=owner)


def secret_key():
    """One key for all workers and restarts. With a new one, visitors would lose their replies."""
    if key := os.environ.get("SECRET_KEY"):
        return key
    with tempfile.NamedTemporaryFile("w", dir=".") as new, suppress(FileExistsError):
        print(secrets.token_hex(), file=new, flush=True)
        os.link(new.name, "chat.key")  # Of workers that start together, only the first succeeds.
    return Path("chat.key").read_text()
