"""A 429 or a checkpoint shows that the address is right, so a first request is tried for long."""

import pytest
import tenacity

import resumable

CHUNK = 'data: {"choices": [{"index": 0, "delta": {"content": "hi"}, "finish_reason": "stop"}]}\n\n'
BODY = f"{CHUNK}data: [DONE]\n\n"
CHAT = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


def no_wait():
    return tenacity.Retrying(sleep=lambda seconds: None)


def after(statuses):
    def handler(exchange):
        if exchange.number < len(statuses):
            return exchange.respond(statuses[exchange.number], "Later.", {"Retry-After": "1"})
        return exchange.respond(200, BODY, content_type="text/event-stream")

    return handler


@pytest.mark.parametrize("statuses", [[429] * 4, [429, 503, 503, 503]])
def test_rate_limit_at_the_start_is_waited_out(statuses, serve, tmp_path):
    def url():
        return f"{serve(after(statuses)).url}/v1/chat/completions"

    with resumable.Client(retry=no_wait()) as client:
        assert client.download(url(), tmp_path / "file").read_text() == BODY
        assert "hi" in next(iter(client.events(url()))).data
        assert client.generate(url(), json=CHAT).read() == "hi"


def test_rate_limit_that_lasts_ends_with_the_budget(serve):
    with pytest.raises(resumable.RetriesExhaustedError, match=r"120 s|too long") as caught:
        list(resumable.events(serve(after([429] * 999)).url, retry=no_wait()))
    assert caught.value.refused


def test_live_feed_that_is_restarted_in_an_outage_waits_it_out_and_says_so_once(serve, caplog):
    def handler(exchange):
        if 0 < exchange.number < 30:
            return exchange.respond(503, "Down.")
        exchange.start()
        return exchange.send(f"id: {1 + bool(exchange.number)}\ndata: {exchange.number}\n\n")

    url, options = serve(handler).url, {"until": resumable.Until.FOREVER, "retry": no_wait()}
    with resumable.events(url, **options) as first:
        assert next(iter(first)).data == "0"
        saved = first.checkpoint()
    with resumable.events(url, resume_from=saved, **options) as second:
        assert next(iter(second)).data == "30"
    (warning,) = [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]
    assert "still down" in warning and "503" in warning
