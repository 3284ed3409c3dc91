"""Serves recorded provider responses whole, and checks that each is read right from one request.

    python -m tests.benchmarks.replay recordings.jsonl.gz

Each line of the file is a JSON object with `id`, `dialect`, `url_path`, `request` (a body or null),
`status`, `content_type` and `body`. A recording is judged by an independent reader, and the drop-in
by the stock SDK. To add a dialect, give it a reader in `tests/odd/readers.py`, and an entry in
`SDK_CALLS` if its SDK takes the drop-in.
"""

import argparse
import base64
import gzip
import json
import os
import sys
from collections import Counter
from functools import partial

import anthropic
import openai
import tenacity

import resumable
from resumable.integrations.sdk import http_client
from resumable.testing import LoopbackServer
from tests.odd import readers

NO_WAIT = tenacity.Retrying(sleep=lambda seconds: None)
BINARY = "application/vnd.amazon.eventstream"
"""Bodies of this type are recorded as base64."""
SDK_CALLS = {
    "openai_chat": (openai.OpenAI, "chat.completions", {"messages": []}),
    "openai_completions": (openai.OpenAI, "completions", {"prompt": ""}),
    "openai_responses": (openai.OpenAI, "responses", {}),
    "anthropic": (anthropic.Anthropic, "messages", {"messages": [], "max_tokens": 9}),
}


def recordings(path):
    with (gzip.open if path.endswith(".gz") else open)(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def bytes_of(row):
    return base64.b64decode(row["body"]) if row["content_type"] == BINARY else row["body"].encode()


def payloads(row):
    """The recording's events as JSON texts."""
    if row["content_type"] == BINARY:
        return readers.frames(bytes_of(row))
    return readers.payloads(row["body"])


def expected(row):
    """What the independent reader makes of a recording."""
    datas = payloads(row)
    if ((row["request"] or {}).get("n") or 1) > 1:  # A reply's text is that of its first choice.
        datas = list(map(first_choice, datas))
    return readers.read(row["dialect"], datas)


def first_choice(data):
    if not data.startswith("{"):
        return data
    chunk = json.loads(data)
    return json.dumps(chunk | {"choices": [c for c in chunk["choices"] if not c["index"]]})


class Replay:
    def __init__(self):
        self.row = None
        self.server = LoopbackServer(self._answer)
        self.client = resumable.Client(retry=NO_WAIT)
        given = {"base_url": self.server.url, "api_key": "unused", "max_retries": 0}
        self.sdks = {
            sdk: (sdk(**given), sdk(**given, http_client=http_client(retry=NO_WAIT)))
            for sdk in {call[0] for call in SDK_CALLS.values()}
        }

    def faults(self, row):
        """Yield what is wrong with each view of this recording."""
        self.row, right = row, expected(row)
        calls = readers.parsed(right.calls)
        want = "an error" if right.error else (right.text, calls, right.reason)
        checks = [(view, partial(self._reply, view), want) for view in ("iter", "read", "events")]
        if row["dialect"] in SDK_CALLS:
            stock, healed = self.sdks[SDK_CALLS[row["dialect"]][0]]
            checks.append(("drop-in", partial(self._sdk, healed), self._sdk(stock)))
        for view, run, want in checks:
            self.server.requests.clear()
            if (got := run()) != want:
                yield f"{view}: {str(got)[-300:]} is not {str(want)[-300:]}"
            # A transient error in a recording is rightly asked for again.
            if len(self.server.requests) != 1 and not right.error:
                yield f"{view}: {len(self.server.requests)} requests"

    def _answer(self, exchange):
        exchange.start(self.row["status"], content_type=self.row["content_type"])
        exchange.send(bytes_of(self.row))

    def _reply(self, view):
        url, body = self.server.url + self.row["url_path"], self.row["request"] or {}
        reply = self.client.generate(url, json=body)
        try:
            {"iter": list, "read": type(reply).read, "events": lambda r: list(r.events())}[view](
                reply
            )
        except resumable.StreamError as error:
            return "an error" if expected(self.row).error else repr(error)
        calls = readers.parsed((call.name, call.arguments) for call in reply.tool_calls)
        return reply.text, calls, reply.finish_reason

    def _sdk(self, client):
        _, path, required = SDK_CALLS[self.row["dialect"]]
        for name in path.split("."):
            client = getattr(client, name)
        events, body = [], self.row["request"]
        try:
            for event in client.create(model="m", stream=True, extra_body=body, **required):
                events.append(event.to_dict(warnings=False))
        except (openai.APIError, anthropic.APIError, ValueError) as error:
            events.append(type(error).__name__)
        return events


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="the recordings, as JSON lines, gzipped or not")
    parser.add_argument("--skip", nargs="*", default=[], help="ids that are no valid streams")
    options = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    replay, total, right, unread = Replay(), Counter(), Counter(), Counter()
    with replay.server:
        for row in recordings(options.path):
            if row["id"] in options.skip or row["dialect"] not in readers.READERS:
                unread[row["dialect"]] += 1
                continue
            faults = list(replay.faults(row))
            total[row["dialect"]] += 1
            right[row["dialect"]] += not faults
            for fault in faults:
                print(row["id"], row["dialect"], fault)
    for dialect in sorted(total):
        print(f"{dialect}: {right[dialect]} of {total[dialect]}")
    print(f"In all: {right.total()} of {total.total()}. Left out: {dict(unread)}")
    return right.total() != total.total()


if __name__ == "__main__":
    sys.exit(main())
