"""Cut recorded replies in mid-text, and count how many are recovered under default settings.

    python -m tests.benchmarks.cut_recordings RECORDINGS.jsonl.gz

Each line of the file has a real `request`, its `url_path`, and the `body` that came back. The
first response is that body, cut after half of its text. Later requests go to a fake model that
knows the text, obeys, ignores a prefill, and words every fresh answer differently.
"""

import gzip
import json
import logging
import re
import sys
from collections import Counter

import resumable
from resumable import dialects
from resumable.testing import FakeModel, LoopbackServer, no_wait

LEAST_WORDS = 2


def play(row, events, model=None, **options):
    """The text of the reply, read from these events and then from the model."""

    def answer(exchange):
        if exchange.number:
            return model._answer(exchange)
        exchange.start(content_type=row["content_type"])
        exchange.send("".join(events))
        return exchange.cut() if model else exchange.end()

    with LoopbackServer(answer) as server:
        url = server.url + row["url_path"]
        reply = resumable.generate(url, json=row["request"], retry=no_wait(), **options)
        try:
            return "".join(reply), reply, None
        except resumable.StreamError as error:
            return reply.text, reply, error


def judge(row):
    """The verdict on one recording, and what to say of it."""
    dialect = dialects.detect(row["url_path"] or "")
    binary = "amazon" in (row["content_type"] or "")
    if binary or not (row["request"] and row["status"] == 200 and dialect):
        return "left out: no request, an error, or not a stream of text", None
    traits = dialect.traits(row["request"])
    if traits.side_effects:
        return "left out: it may write", None
    events = re.split(
        r"(?<=\n\n)|(?<=\r\n\r\n)" if dialect.framing == "sse" else r"(?<=\n)", row["body"]
    )
    whole, uncut, error = play(row, events, max_generations=0)
    if error or len(whole.split()) < LEAST_WORDS:
        return "left out: no text to cut", None
    low, high = 0, len(events)
    while low < high:
        middle = (low + high) // 2
        enough = len(play(row, events[:middle], max_generations=0)[0]) * 2 >= len(whole)
        low, high = (low, middle) if enough else (middle + 1, high)
    before = play(row, events[:low], max_generations=0)[0]
    if before == whole:
        low, before = low - 1, play(row, events[: low - 1], max_generations=0)[0]
    if not before:
        return "left out: no text to cut", None
    calls = [(call.name, json.loads(call.arguments)) for call in uncut.tool_calls]
    with FakeModel(whole, tool_calls=calls, prefill="ignore", diverge=True) as model:
        model.generations.append(None)  # The recording was the first, so later ones are reworded.
        text, reply, error = play(row, events[:low], model)
    if error:
        return ("refused" if text == before else "wrong"), error
    # A fresh answer is the reply only if it repeats what was delivered. Else it is a witness.
    last = model.generations[-1]
    right = last.text if last.mode == "fresh" and last.text.startswith(before) else whole
    limited = any(run.choices[0].finish == "length" for run in model.generations[1:])
    stopped = limited and right.startswith(text) and text != before
    same_calls = [call.name for call in reply.tool_calls] == [name for name, _ in calls]
    return ("recovered" if (text == right and same_calls) or stopped else "wrong"), text


def main(path):
    logging.getLogger("resumable").setLevel(logging.ERROR)
    verdicts = Counter()
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        for row in map(json.loads, lines):
            verdict, detail = judge(row)
            verdicts[verdict] += 1
            if verdict in ("refused", "wrong"):
                print(f"{row['id']} ({row['dialect']}) is {verdict}: {str(detail)[:300]}")
    for verdict, count in sorted(verdicts.items()):
        print(f"{count:4} {verdict}")
    cut = verdicts["recovered"] + verdicts["refused"] + verdicts["wrong"]
    print(f"{verdicts['recovered']} of {cut} recovered ({verdicts['recovered'] / cut:.1%})")
    return bool(verdicts["wrong"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) == 2 else __doc__)
