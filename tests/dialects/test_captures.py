"""Recordings of Ollama 0.24 and llama.cpp, played back byte for byte."""

import json
import re
from pathlib import Path

import pytest

import resumable
from tests.dialects.support import NO_WAIT

FOLDER = Path(__file__).parent / "captures"
REQUESTS = {
    entry["file"].removesuffix(".http"): entry
    for entry in map(json.loads, (FOLDER / "requests.jsonl").read_text().splitlines())
}
TCP = "TCP (Transmission Control Protocol)"
PARIS = [("get_weather", {"city": "Paris"})]
WHOLE = {
    "llamacpp-chat-prefill": (" ensures reliable data transfer", "length", []),
    "llamacpp-chat-stop": ("The capital of France is Paris.", "stop", []),
    "llamacpp-chat-tool-call-finished": ("", "tool_calls", PARIS),
    "llamacpp-chat-tool-call": ("", "length", PARIS),
    "llamacpp-chat": ("TCP (Transmission Control Protocol", "length", []),
    "llamacpp-completions": (" time, in a land", "length", []),
    "llamacpp-messages-prefill": (" connects devices together over", "max_tokens", []),
    "llamacpp-messages-tool-call-finished": ("", "tool_use", PARIS),
    "llamacpp-messages-tool-call": ("", "max_tokens", PARIS),
    "llamacpp-messages": ("TCP (Transmission Control Protocol", "max_tokens", []),
    "llamacpp-responses": ("TCP (Transmission Control Protocol", "completed", []),
    "llamacpp8646-chat-prefill": (" enables data to be", "length", []),
    "ollama-chat-prefill": (" ensures reliable data transfer", "length", []),
    "ollama-chat-stop": (
        "The capital of France is Paris. Paris is a city known for its historical landmarks, "
        "cultural significance,",
        "length",
        [],
    ),
    "ollama-chat": ("TCP (Transmission Control Protocol", "length", []),
    "ollama-completions": ("Once upon a time,", "length", []),
    "ollama-messages-prefill": (" connects devices together over", "max_tokens", []),
    "ollama-messages": ("TCP (Transmission Control Protocol", "max_tokens", []),
    "ollama-native-chat": ("TCP (Transmission Control", "length", []),
    "ollama-responses": ("TCP (Transmission Control Protocol", "completed", []),
}
DIED = {
    "llamacpp-chat-sigkill": f"{TCP} is",
    "llamacpp-chat-sigterm": f"{TCP} is a fundamental",
    "ollama-chat-runner-died": f"{TCP} is a fundamental communication",
    "ollama-messages-runner-died": f"{TCP} is a fundamental",
    "ollama-native-chat-runner-died": f"{TCP} is a fundamental communication protocol used",
    "ollama-responses-runner-died": f"{TCP} is a fundamental",
}
REFUSED = {
    "llamacpp-error-400": 400,
    "llamacpp-error-context": 400,
    "llamacpp-error-two-assistants": 400,
    "ollama-error-400": 400,
    "ollama-error-404": 404,
}
SERVERS = ("llamacpp", "ollama")


def recording(name):
    return (FOLDER / f"{name}.http").read_bytes()


@pytest.fixture
def play(serve):
    """Ask the first recording's question, and get these bytes as the responses."""

    def start(name, *responses, **options):
        responses = responses or [recording(name)]
        server = serve(lambda exchange: exchange.raw(responses[exchange.number]) or exchange.cut())
        entry = REQUESTS[name]
        url = server.url + entry["path"]
        return resumable.generate(url, json=entry["body"], retry=NO_WAIT, **options)

    return start


def test_every_recording_is_covered():
    unresumable = [f"{server}-responses-get-404" for server in SERVERS]
    assert {path.stem for path in FOLDER.glob("*.http")} == {*WHOLE, *DIED, *REFUSED, *unresumable}


@pytest.mark.parametrize("name", WHOLE)
def test_whole_recording_is_read(play, name):
    reply = play(name)
    sent = re.findall(r"^(?:data: )?(\{.*|\[DONE\])$", recording(name).decode(), re.MULTILINE)
    assert [event.data for event in reply.events()] == sent
    calls = [(call.name, json.loads(call.arguments)) for call in reply.tool_calls]
    assert (reply.text, reply.finish_reason, calls) == WHOLE[name]


@pytest.mark.parametrize("name", DIED)
def test_death_of_the_model_process_is_a_cut(play, name):
    with pytest.raises(resumable.RetriesExhaustedError) as caught:
        list(play(name, max_generations=0))
    assert caught.value.partial == DIED[name]
    assert caught.value.__cause__.transient


@pytest.mark.parametrize("name", REFUSED)
def test_refusal_is_raised_with_the_servers_words(play, name):
    with pytest.raises(resumable.HTTPStatusError) as caught:
        play(name).read()
    assert caught.value.status_code == REFUSED[name]
    assert json.loads(caught.value.body)["error"]["message"]


@pytest.mark.parametrize("server", SERVERS)
def test_background_flag_that_the_server_ignored_ends_as_expired(play, server):
    name, missing = f"{server}-responses", recording(f"{server}-responses-get-404")
    cut = recording(name).partition(b'"delta":"Trans"')[0]
    with pytest.raises(resumable.ExpiredError) as caught:
        list(play(name, cut, missing, missing))
    assert caught.value.partial == "TCP ("


@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("api", ["chat", "messages", "responses"])
def test_recording_that_is_restarted_gives_its_own_events(play, server, api):
    whole = recording(name := f"{server}-{api}")
    cut = whole.partition(b'"Trans"')[0]
    healed = play(name, cut, whole, strategy=resumable.Restart())
    events, uncut = list(healed.events()), list(play(name).events())
    assert (healed.text, len(healed.recoveries)) == (WHOLE[name][0], 1)
    assert events[0] == uncut[0] and events[-1].event == uncut[-1].event
    if api != "chat":
        assert [event.json() for event in events] == [event.json() for event in uncut]
