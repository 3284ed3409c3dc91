"""A row is an input with its right value. `check` runs it in every view.

Of the rows that share a name, the first runs in every view, and the others take turns at them.
With `THOROUGH=1` in the environment all run in all, and the properties get more seeds.
"""

import json
import os
import zlib
from collections import Counter
from dataclasses import dataclass, field

import pytest

from resumable.testing import forget
from tests.odd import readers
from tests.odd.formats import encode
from tests.odd.stage import OWN_VIEWS, VIEWS, WITH_SDK, Sent, datas_in, views_of

THOROUGH = bool(os.environ.get("THOROUGH"))
SAME_AGAIN = {"temperature": 0}
"""With this, a cut is healed by a restart, so the next response is simply the whole reply."""
_SAME_AGAIN_IN = {
    "gemini": {"generationConfig": SAME_AGAIN},
    "gemini_interactions": {"generation_config": SAME_AGAIN},
    "ollama": {"options": SAME_AGAIN},
    "bedrock_converse": {"inferenceConfig": SAME_AGAIN},
}
_MARKERS = ("[DONE]", '{"type":"message_stop"}')


@dataclass
class Row:
    name: str
    dialect: str
    responses: list
    text: str = ""
    calls: list = field(default_factory=list)
    reason: str | None = "any"
    error: type | None = None
    requests: int | None = None
    """By default, one for each response."""
    body: dict = field(default_factory=dict)
    views: tuple = VIEWS
    untouched: bool = True
    """If one request was enough, the events come as they were sent."""


def table(rows):
    turns = Counter()
    for row in rows:
        row.views, turn = views_of(row.dialect, row.views), turns[row.name]
        turns[row.name] += 1
        if turn and not THOROUGH:
            row.views = [row.views[(turn + zlib.crc32(row.name.encode())) % len(row.views)]]
    return pytest.mark.parametrize("row", rows, ids=lambda row: f"{row.dialect}: {row.name}")


def same_again(dialect):
    return _SAME_AGAIN_IN.get(dialect, SAME_AGAIN)


def check(stage, row):
    body, requests = same_again(row.dialect) | row.body, row.requests or len(row.responses)
    untouched = row.untouched and requests == 1 and not row.error
    for view in row.views:
        forget()
        stage.play(row.dialect, *row.responses)
        seen = stage.view(view, body)
        assert len(stage.requests) == requests, (view, seen.error)
        if row.error:
            assert isinstance(seen.error, row.error) if view in OWN_VIEWS else seen.error, view
            assert seen.text == ("" if view == "read" else row.text), view
            assert not (seen.reply and seen.reply.tool_calls), view
            continue
        assert (seen.error, seen.text) == (None, row.text), view
        if reply := seen.reply:
            calls = readers.parsed((call.name, call.arguments) for call in reply.tool_calls)
            assert (reply.text, calls) == (row.text, readers.parsed(row.calls)), view
            assert row.reason in ("any", reply.finish_reason), view
        if seen.datas is not None and untouched:
            assert _content(seen.datas) == _content(_sent(row.dialect, row.responses[0])), view
        elif seen.datas is not None:
            calls = readers.read(row.dialect, seen.datas).calls
            assert readers.parsed(calls) == readers.parsed(row.calls), view
    if untouched and "drop-in" in row.views and row.dialect in WITH_SDK:
        check_against_sdk(stage, row, body)


def check_against_sdk(stage, row, body):
    stage.play(row.dialect, *row.responses)
    if stage.responses[0].ending != "end" or stage.responses[0].drop:
        return
    healed, stock = stage.sdk(stage.drop_in, body), stage.sdk(stage.stock, body)
    # The drop-in adds an end marker that the server left out.
    assert healed in (stock, [*stock, {"type": "message_stop"}])


def _sent(dialect, response):
    events = response.events if isinstance(response, Sent) else response
    return datas_in(dialect, encode(dialect, [e for e in events if not isinstance(e, bytes)]))


def _content(datas):
    """Heartbeats may be dropped, and an end marker added."""
    datas = [data.replace(" ", "") for data in datas]
    return [d for d in datas if d not in (*_MARKERS, json.dumps({"type": "ping"}).replace(" ", ""))]
