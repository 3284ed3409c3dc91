"""An error's advice fits its case, and a strategy's request keeps credentials at home."""

import pytest

from resumable import ContentTypeError, Cursor, GapError, NotResumableError
from tests.core.support import END, cut, read, script, sent, sse, tidy

CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call"}


def settings(error):
    return [advice.setting.removeprefix("strategy=") for advice in error.advice]


def test_mcp_stream_is_told_to_resume_by_get(play):
    (setting,) = settings(play(sse(3, 4), json=CALL).error)
    assert setting.startswith('Cursor(method="GET"')


def test_mcp_stream_without_ids_is_not_told_to_run_again(play):
    error = play("data: 1\n\n", json=CALL).error
    assert (type(error), settings(error)) == (NotResumableError, [])


@pytest.mark.parametrize(
    "ids, strategy, advice",
    [
        (range(1, 4), None, ["Rejoin()"]),
        (range(50, 90), None, ["Rejoin()"]),
        (range(1, 4), Cursor(query="after"), []),
        (range(50, 53), None, ["LastEventId(allow_gaps=True)"]),
        (range(50, 53), Cursor(query="after"), ["Cursor(..., allow_gaps=True)"]),
    ],
)
def test_allow_gaps_is_named_only_where_a_jump_may_be_no_loss(play, ids, strategy, advice):
    error = play(sse(*ids), sse(99), strategy=strategy).error
    assert (type(error), settings(error)) == (GapError, advice)


def test_malformed_last_line_that_comes_back_the_same_fails_at_once(play):
    run = play(tidy('{"n": 1}\r{"n": 2}\r', content_type="application/x-ndjson"))
    assert (type(run.error), run.requests) == (ContentTypeError, 2)
    assert """'{"n": 1} {"n": 2}'""" in str(run.error)


def test_malformed_last_line_is_quoted_where_no_resume_is_possible(play):
    error = play(tidy('{"n": 1}\n{"n": oops}', content_type="application/x-ndjson")).error
    assert "oops" in str(error)


@pytest.mark.parametrize("as_function", [False, True])
def test_resume_at_another_origin_gets_only_what_the_strategy_set(serve, as_function):
    home, other = serve(script(cut(sse(1), headers={"Session": "s"}))), serve(script(END))
    secret = {"Authorization": "Bearer k", "X-Key": "k"}
    strategy = Cursor(url=other.url, header="After", echo=["Session"])
    run = read(home.url, strategy=strategy, headers=secret.copy if as_function else secret)
    assert run.error is None
    got = [sent(other, name)[0] for name in (*secret, "After", "Session")]
    assert got == [None, None, "1", "s"]


@pytest.mark.parametrize(
    "body, framing, advice",
    [
        pytest.param('[\n {\n  "Key": "a"\n }\n]\n', None, [], id="Consul"),
        pytest.param('[{"Key": "a"}]\n', "chunked", [], id="Consul, compact"),
        pytest.param('{"a": 1}\n', None, [], id="one object"),
        pytest.param("{}\n", "close", ["framing='ndjson'"], id="Nomad"),
        pytest.param("[1]\n[2]\n", None, ["framing='ndjson'"], id="an export"),
    ],
)
def test_json_is_told_to_be_read_as_lines_only_if_it_may_be_lines(play, body, framing, advice):
    error = play(tidy(body, content_type="application/json", framing=framing or len(body))).error
    assert (type(error), settings(error)) == (ContentTypeError, advice)
    assert ("in one piece" in str(error)) == (not advice)


@pytest.mark.parametrize("ending, advice", [(cut, []), (tidy, ["until=Until.EOF"])])
def test_a2a_stream_is_told_how_to_end_or_go_on(play, ending, advice):
    error = play(ending("data: 1\n\n"), json=CALL | {"method": "SendStreamingMessage"}).error
    assert (settings(error), "SubscribeToTask" in str(error)) == (advice, True)
