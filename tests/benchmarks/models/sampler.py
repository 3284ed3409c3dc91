"""A model's generations, kept on disk by request and seed, so that a second run replays them.

A generation is read only as far as its reader goes. If a later reader goes further, the model
writes on from the kept text, which the open template allows.
"""

import hashlib
import http.client
import json
import threading
from contextlib import closing

from tests.real.support.servers import MODEL

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
"""What the model's own template puts first."""
SAMPLING = {"temperature": 0.7, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "repeat_penalty": 1}


class Sampler:
    def __init__(self, server, folder):
        self._port, self._folder = server.port, folder
        folder.mkdir(parents=True, exist_ok=True)

    def pieces(self, messages, seed, limit):
        """Yield the pieces of text, of which there are `limit` unless the model stops before."""
        key = json.dumps([SYSTEM, SAMPLING, messages, seed]).encode()
        path = self._folder / hashlib.sha256(key).hexdigest()
        kept, stopped = json.loads(path.read_text()) if path.exists() else ([], False)
        yield from kept[:limit]
        if stopped or len(kept) >= limit:
            return
        try:
            with closing(self._ask(messages, seed, kept, limit)) as lines:
                for line in lines:
                    stopped = line.get("done_reason") == "stop"
                    if piece := line["message"]["content"]:
                        kept.append(piece)
                        yield piece
                    if len(kept) == limit:
                        return
        finally:
            draft = path.with_suffix(f".{threading.get_ident()}")
            draft.write_text(json.dumps([kept, stopped]))
            draft.replace(path)

    def _ask(self, messages, seed, kept, limit):
        begun = [{"role": "assistant", "content": "".join(kept)}] if kept else []
        number = int(hashlib.sha256(f"{seed} {len(kept)}".encode()).hexdigest()[:7], 16)
        body = {
            "model": MODEL,
            "messages": [{"role": "system", "content": SYSTEM}, *messages, *begun],
            # Outside ASCII, a piece may take several tokens.
            "options": SAMPLING | {"seed": number, "num_predict": 4 * limit},
        }
        with closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=1800)) as server:
            server.request("POST", "/api/chat", json.dumps(body))
            with server.getresponse() as response:
                yield from map(json.loads, response)
