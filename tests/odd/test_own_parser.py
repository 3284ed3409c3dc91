"""A parser that sets `finished` and `ended` and fills `calls` itself needs none of the helpers."""

import pytest

import resumable
from resumable.dialects.base import ANSWER, Frame, Parser, Traits
from resumable.integrations.sdk import http_client
from tests.dialects.support import NO_WAIT
from tests.integrations.support import TLS
from tests.odd.formats import Chat
from tests.odd.stage import cut


class TokenParser(Parser):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def parse(self, event):
        data = event.json()
        if "busy" in data:
            raise resumable.ProviderError("Busy.", transient=True)
        self.finished, self.truncated = "last" in data, data.get("last") == "limit"
        self.ended = self.finished or "gone" in data
        if "call" in data:
            self.calls.setdefault(data["call"], ["id", data["call"]]).append(data["part"])
        return Frame(event, {ANSWER: data["token"]} if "token" in data else {}, "call" in data)


class Tokens(resumable.Dialect):
    name = "tokens"

    def parser(self, body):
        return TokenParser()

    def traits(self, body):
        return Traits(deterministic=True, promptable=False)


TEXT = [{"token": "One"}, {"token": " two"}]
CALLS = [{"call": "f", "part": '{"a":'}, {"call": "f", "part": "1}"}, {"call": "g", "part": "{"}]
WHOLE = [*TEXT, *CALLS, {"last": "limit"}]


@pytest.mark.parametrize(
    "before",
    [[], [cut(TEXT[:1])], [cut(WHOLE[:3])], [[*TEXT, {"busy": 1}]], [[TEXT[0], {"gone": 1}]] * 2],
    ids=["no cut", "a cut in text", "a cut in a call", "an error", "an end that is no finish"],
)
def test_reply_is_whole(stage, before):
    stage.play(Chat.dialect, *before, WHOLE)
    reply = stage.generate(dialect=Tokens())
    assert (list(reply), reply.tool_calls) == (["One", " two"], [("id", "f", '{"a":1}')])
    assert len(stage.requests) == len(before) + 1


def test_its_transient_error_is_healed_by_the_drop_in(stage):
    stage.play(Chat.dialect, [{"busy": 1}], WHOLE)
    client = http_client(dialect=Tokens(), retry=NO_WAIT, verify=TLS)
    with client, client.stream("POST", stage.server.url, json={"stream": True}) as response:
        assert response.read().count(b"data: ") == len(WHOLE)
    assert len(stage.requests) == 2
