"""`protect`, with boto3's own signing, parsing and errors."""

import io
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import boto3
import botocore
import pytest
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials
from botocore.exceptions import EventStreamError, ResponseStreamingError

import resumable
from resumable.integrations.boto3 import protect
from resumable.testing import Cut, End, Failure, Stall
from resumable.wire.eventstream import CONTENT_TYPE, as_chunks, as_frames
from tests.dialects.support import ALL_PATHS, CALLS, NO_WAIT, TEXT, body_for
from tests.dialects.test_bedrock import OPENING

SESSION = boto3.Session("key-id", "secret", region_name="us-east-1")
BOTH = pytest.mark.parametrize("api", ["converse", "invoke"])


def stock(url):
    config = Config(retries={"total_max_attempts": 3})
    return SESSION.client("bedrock-runtime", endpoint_url=url, config=config)


def bedrock(url, **options):
    return protect(stock(url), retry=NO_WAIT, **options)


def stream(client, api, **extra):
    if api == "converse":
        return client.converse_stream(modelId="m:0", **body_for("bedrock_converse"))["stream"]
    body = io.BytesIO(json.dumps(body_for("bedrock_invoke")).encode())
    return client.invoke_model_with_response_stream(modelId="m:0", body=body, **extra)["body"]


def text_in(events):
    values = (e.get("contentBlockDelta") or e.get("chunk") or {} for e in events)
    values = (json.loads(value["bytes"]) if "bytes" in value else value for value in values)
    return "".join(value.get("delta", {}).get("text", "") for value in values)


def is_signed(request, host):
    """Whether the signature is the one for this very body."""
    given = request.headers["Authorization"]
    names = given.partition("SignedHeaders=")[2].partition(",")[0].split(";")
    headers = {name: request.headers[name] for name in names if name != "host"}
    url = host + "/model" + request.url.partition("/model")[2]
    again = AWSRequest("POST", url, headers, request.body)
    again.context["timestamp"] = request.headers["X-Amz-Date"]
    auth = SigV4Auth(Credentials("key-id", "secret"), "bedrock", "us-east-1")
    text = auth.string_to_sign(again, auth.canonical_request(again))
    return given.endswith(auth.signature(text, again))


@BOTH
def test_each_continuation_is_signed_for_its_own_body(rig, api):
    rig = rig(proxied=False)
    rig.plan(Cut(events=5), End(events=8))
    assert text_in(stream(bedrock(rig.model.url), api, trace="ENABLED")) == TEXT
    requests = rig.model.requests
    assert len({request.body for request in requests}) > 2
    assert all(is_signed(request, rig.model.url) for request in requests)
    assert all(("X-Amzn-Bedrock-Trace" in r.headers) == (api == "invoke") for r in requests)


@BOTH
def test_uncut_stream_is_what_the_stock_client_gives(rig, serve, api):
    model, name = rig(proxied=False, reasoning="Hm.", tool_calls=CALLS).model, f"bedrock_{api}"
    recorded = stream(stock(model.url), api)._raw_stream.read()
    server = serve(lambda exchange: exchange.respond(200, recorded, content_type=CONTENT_TYPE))
    assert list(stream(bedrock(server.url), api)) == list(stream(stock(server.url), api))
    ours, theirs = server.requests
    assert ours.body == theirs.body and ours.url.endswith(ALL_PATHS[name])


def test_deltas_lose_the_members_that_botocore_does_not_know(serve):
    deltas = [{"text": "é"}, {"text": ""}, {"new": "b"}]
    if not botocore.__version__.startswith("1.35."):  # That one refuses a second member.
        deltas.append({"text": "a", "new": None})
    events = [("messageStart", {"role": "assistant"})]
    events += [("contentBlockDelta", {"contentBlockIndex": 0, "delta": d}) for d in deltas]
    events += [("contentBlockStop", {"contentBlockIndex": 0})]
    events += [("messageStop", {"stopReason": "end_turn"}), ("metadata", {"usage": {}})]
    frames = as_frames([resumable.Event(json.dumps(v | {"p": "abc"}), k) for k, v in events])
    server = serve(lambda exchange: exchange.respond(200, frames, content_type=CONTENT_TYPE))
    ours, theirs = (list(stream(make(server.url), "converse")) for make in (bedrock, stock))
    assert ours == theirs and len(ours) == len(events)


def test_format_of_another_model_passes_through(serve):
    frames = as_chunks([resumable.Event('{"words":["One"]}')] * 2)
    server = serve(lambda exchange: exchange.respond(200, frames, content_type=CONTENT_TYPE))
    ours, theirs = (
        list(client.invoke_model_with_response_stream(modelId="m", body='{"prompt":"?"}')["body"])
        for client in (bedrock(server.url), stock(server.url))
    )
    assert ours == theirs != []


@BOTH
def test_exception_in_the_stream_is_botocores_usual_one(rig, api):
    rig = rig(failures={0: Failure(3, transient=False)})
    with pytest.raises(EventStreamError) as caught:
        list(stream(bedrock(rig.model.url), api))
    assert caught.value.response["Error"]["Code"] == "validationException"


def test_our_error_is_the_cause_of_botocores(rig):
    rig = rig(proxied=False)
    rig.plan(End(events=5))
    with pytest.raises(ResponseStreamingError) as caught:
        list(stream(bedrock(rig.model.url, max_generations=0), "converse"))
    assert caught.value.__cause__.partial == "Zoë pours strong coffee"


def test_refusal_of_the_first_request_is_botocores_own(serve):
    headers = {"x-amzn-ErrorType": "ValidationException"}
    client = bedrock(serve(lambda exchange: exchange.respond(400, {"message": "No."}, headers)).url)
    with pytest.raises(client.exceptions.ValidationException, match="No"):
        stream(client, "converse")


def test_botocore_does_not_retry_our_requests(serve):
    def answer(exchange):
        if exchange.number:
            return exchange.respond(500, {"message": "Down."})
        return exchange.respond(200, OPENING, content_type=CONTENT_TYPE)

    server = serve(answer)
    client = protect(bedrock(server.url), retry=NO_WAIT, max_generations=1)
    with pytest.raises(ResponseStreamingError, match="Down"):
        list(stream(client, "converse"))
    assert len(server.requests) == 2


def test_fallback_gets_no_signature(rig):
    first, spare = rig(proxied=False), rig(proxied=False).model
    first.plan(Cut(events=5), Cut(events=0))
    fallbacks = [resumable.Endpoint(spare.url + ALL_PATHS["bedrock_converse"])]
    assert text_in(stream(bedrock(first.model.url, fallbacks=fallbacks), "converse")) == TEXT
    assert {"Authorization" in request.headers for request in spare.requests} == {False}


@pytest.mark.parametrize("faults", [[Stall(events=5)], [Cut(events=5), Stall(bytes=0)]])
def test_closing_from_another_thread_ends_the_stream(rig, faults):
    rig, stalled = rig(), threading.Event()
    rig.plan(*faults)
    rig.proxy._on_fault = lambda injection: isinstance(injection.fault, Stall) and stalled.set()
    events = stream(bedrock(rig.proxy.url), "invoke")
    with ThreadPoolExecutor() as threads:
        reading = threads.submit(text_in, events)
        assert stalled.wait(10)
        events.close()
        assert TEXT.startswith(reading.result(10))


def test_other_client_is_named():
    with pytest.raises(resumable.UsageError, match="bedrock-runtime"):
        protect(SESSION)
