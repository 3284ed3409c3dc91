"""The model behind both chats: a fake one, unless MODEL_URL names a chat completions endpoint."""

import os

import resumable
from resumable.testing import FakeModel

SCRIPT = (
    "This reply comes from a fake model, one word at a time. It runs in a thread on the server, "
    "which writes each word to a store. Your browser only reads from that store.\n\n"
    "So go ahead and reload the page, or turn the network off for a moment. The model will not "
    "notice, and you will get every word once, in order.\n\n"
    "Only the Stop button stops it, whichever worker the click happens to reach."
)

URL = os.environ.get("MODEL_URL") or f"{FakeModel(SCRIPT, delay=0.08).url}/v1/chat/completions"


def ask(prompt):
    body = {
        "model": os.environ.get("MODEL", "fake"),
        "messages": [{"role": "user", "content": prompt}],
        "stream": True,
    }
    headers = {"Authorization": f"Bearer {os.environ.get('MODEL_KEY', 'unused')}"}
    return resumable.generate(URL, json=body, headers=headers)
