import pytest

import resumable
from resumable.integrations.sdk import install
from resumable.testing import FeedServer, no_wait


def test_feed_that_just_stops_names_the_way_to_end_it():
    with (
        FeedServer(2, end=False) as feed,
        pytest.raises(resumable.StreamError, match=r"Until\.EOF"),
    ):
        list(resumable.events(feed.url, retry=no_wait()))


def test_path_of_a_checkpoint_is_not_sent_as_an_id(tmp_path):
    (path := tmp_path / "position.json").write_text("{}")
    with pytest.raises(resumable.UsageError, match="checkpoint_file="):
        resumable.events("http://127.0.0.1:1", resume_from=str(path))


def test_key_with_a_stray_character_stays_hidden_when_echoed_as_latin_1(serve):
    def echo(exchange):
        misread = exchange.request.headers["Authorization"].encode().decode("latin-1")
        exchange.respond(401, {"error": f"Bad key: {misread}"})

    stream = resumable.events(
        serve(echo).url, headers={"Authorization": "Bearer sk-SECRET99\u200b"}
    )
    with pytest.raises(resumable.HTTPStatusError) as caught:
        list(stream)
    assert "Bad key" in caught.value.body
    assert "SECRET" not in f"{caught.value} {caught.value.body}"


def test_advice_on_certificates_names_only_an_option_that_the_caller_has():
    with pytest.raises(resumable.UsageError, match="transport="):
        resumable.events("http://127.0.0.1/feed", verify="ca.pem")
    with pytest.raises(resumable.UsageError, match="on the client that makes the call"):
        install(verify="ca.pem")


def test_endpoint_says_where_a_key_goes():
    with pytest.raises(resumable.UsageError, match=r"no option api_key=.*headers=") as caught:
        resumable.Endpoint("http://127.0.0.1/v1/chat/completions", api_key="SECRET")
    assert "SECRET" not in str(caught.value)
