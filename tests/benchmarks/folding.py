"""Folds recorded streams, and compares each answer with what the SDK's own accumulator gives.

    python -m tests.benchmarks.folding recordings.jsonl.gz

`replay.py` describes the file. The SDK makes a plain call under `always_stream=True`, so the answer
comes the whole way that a user's does. The accumulators have faults of their own, which are counted
apart, so an independent reader also judges each answer's text and calls.
"""

import argparse
import json
import os
import sys
import warnings
from collections import Counter

import anthropic
import openai

from resumable.integrations.sdk import http_client
from resumable.testing import LoopbackServer
from tests.benchmarks.replay import NO_WAIT, bytes_of, expected, payloads, recordings
from tests.odd import readers
from tests.plain.answers import text_and_calls

ASKS = {
    "openai_chat": {"model": "m", "messages": []},
    "openai_responses": {"model": "m", "input": ""},
    "anthropic": {"model": "m", "messages": [], "max_tokens": 9},
}
AS_JSON = {"mode": "json", "warnings": False}
ONLY_THE_SDKS = {"parsed", "parsed_arguments", "parsed_output"}
"""Fields that an accumulator adds, and no server sends."""


class Clients:
    def __init__(self, url, make_client):
        given = {"base_url": url, "api_key": "unused", "max_retries": 0}
        gpt = openai.OpenAI(**given, http_client=make_client())
        claude = anthropic.Anthropic(**given, http_client=make_client())
        self._resources = {
            "openai_chat": gpt.chat.completions,
            "openai_responses": gpt.responses,
            "anthropic": claude.beta.messages,
        }

    def folded(self, dialect):
        return self._resources[dialect].create(**ASKS[dialect]).to_dict(**AS_JSON)

    def accumulated(self, dialect):
        with self._resources[dialect].stream(**ASKS[dialect]) as stream:
            events = list(stream)
            if dialect == "openai_chat":  # The final one raises at a token limit.
                whole = stream.current_completion_snapshot
            elif dialect == "anthropic":
                whole = stream.get_final_message()
            elif events[-1].type == "response.incomplete":  # The SDK has no final one for this.
                whole = events[-1].response
            else:
                whole = stream.get_final_response()
        return whole.to_dict(**AS_JSON)


def differences(ours, theirs, path=""):
    """Yield the path and both values. A field that is empty equals one that is absent."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in (ours | theirs).keys() - ONLY_THE_SDKS:
            yield from differences(ours.get(key), theirs.get(key), f"{path}.{key}")
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for one, other in zip(ours, theirs, strict=True):
            yield from differences(one, other, f"{path}[]")
    elif ours != theirs and (ours or theirs):
        yield path, ours, theirs


def excuse(path, ours, theirs, row):
    """The accumulator's own fault, if the recording shows that it explains this difference."""
    field, sent = path.rpartition(".")[2], values_at(path, events_in(row))
    sent += values_at(f".x_groq{path}", events_in(row))  # Groq's place for the usage.
    if isinstance(ours, str) and isinstance(theirs, str) and ours and theirs.count(ours) > 1:
        is_label = field in ("role", "channel", "format") or "executed_tools" in path
        return "repeats a label" if is_label and not theirs.replace(ours, "") else None
    if ".message." not in path and ours in sent and (theirs is None or theirs in sent):
        return "misses a later event's metadata"
    if path.endswith("tool_calls[].index") and ours is None:
        return "keeps a fragment's index"
    if (field, ours, theirs) == ("role", "assistant", None):
        return "has no role"
    if path.endswith(".message.content") and isinstance(ours, list):
        return "loses Mistral's parts"  # `judge` has checked our text.
    return None


def events_in(row):
    return [json.loads(data) for data in payloads(row) if data.startswith("{")]


def values_at(path, values):
    for step in path.split(".")[1:]:
        values = [value.get(step.removesuffix("[]")) for value in values if isinstance(value, dict)]
        if step.endswith("[]"):
            values = [item for value in values for item in value or ()]
    return values


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="the recordings, as JSON lines, gzipped or not")
    parser.add_argument("--skip", nargs="*", default=[], help="ids that are no valid streams")
    options = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    warnings.simplefilter("ignore")  # The SDKs warn of each vendor's field.
    rows = [row for row in recordings(options.path) if row["dialect"] in ASKS]
    outcomes = Counter()

    def answer(exchange):
        exchange.start(row["status"], content_type=row["content_type"])
        exchange.send(bytes_of(row))

    with LoopbackServer(answer, record=False) as server:
        stock = Clients(server.url, lambda: None)
        ours = Clients(server.url, lambda: http_client(always_stream=True, retry=NO_WAIT))
        for row in rows:
            outcome = "left out" if row["id"] in options.skip else judge(row, ours, stock)
            outcomes[row["dialect"], outcome] += 1
    for (dialect, outcome), count in sorted(outcomes.items()):
        print(f"{dialect}: {count} {outcome}")
    return any(outcome == "WRONG" for _, outcome in outcomes)


def judge(row, ours, stock):
    if ((row["request"] or {}).get("n") or 1) > 1:
        return "left out"  # A call for several choices is never folded.
    folded, whole = (attempt(make, row["dialect"]) for make in (ours.folded, stock.accumulated))
    right = expected(row)
    if isinstance(folded, Exception):
        if right.error or row["status"] != 200:
            return "an error, as recorded"
        print(row["id"], repr(folded)[:300])
        return "WRONG"
    got = text_and_calls(row["dialect"], folded)
    if right.error or got != (right.text, readers.parsed(right.calls)):
        print(row["id"], "is not what the independent reader finds:", str(got)[-300:])
        return "WRONG"
    if isinstance(whole, Exception):
        return "right, where the accumulator raises"
    excuses = set()
    for path, *values in differences(folded, whole):
        excuses.add(why := excuse(path, *values, row))
        if not why:
            print(row["id"], path, *(json.dumps(value)[:100] for value in values), sep=" | ")
    if None in excuses:
        return "WRONG"
    return (
        f"equal, but that the accumulator {' and '.join(sorted(excuses))}" if excuses else "equal"
    )


def attempt(make, dialect):
    try:
        return make(dialect)
    except Exception as error:
        return error


if __name__ == "__main__":
    sys.exit(main())
