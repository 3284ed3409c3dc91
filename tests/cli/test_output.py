import json
import re

import pytest

from resumable.testing import Cut, FakeModel, FeedServer, FlakyProxy

NASTY = "a\x1b[2J\x07\x08\x7f\x9b\u202eé\tz"
SHOWN = "a\\u001b[2J\\u0007\\u0008\\u007f\\u009b\\u202eé\tz"


def controls(text):
    return re.findall("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]", text)


def test_data_is_exact_in_a_pipe_and_escaped_on_a_terminal(cli, on_terminal):
    with FeedServer([NASTY]) as feed:
        assert cli("events", feed.url).out == f"{NASTY}\n"
        assert on_terminal("events", feed.url) == (0, f"{SHOWN}\n")
        _, line = on_terminal("events", feed.url, "--jsonl")
    assert (json.loads(line)["data"], controls(line)) == (NASTY, [])


def test_reply_is_exact_in_a_pipe_and_escaped_on_a_terminal(cli, on_terminal, monkeypatch):
    with FakeModel(f"{NASTY}\rx", diverge=False) as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.url)
        assert cli("chat", "Hi", "--model", "m").out == f"{NASTY}\rx"
        assert on_terminal("chat", "Hi", "--model", "m") == (0, f"{SHOWN}\\u000dx\n")


def test_recovery_gets_a_line_of_its_own_on_a_terminal(on_terminal, monkeypatch):
    with FakeModel("One two three.") as model, FlakyProxy(model.url, [Cut(events=2)]) as proxy:
        monkeypatch.setenv("OPENAI_BASE_URL", proxy.url)
        _, shown = on_terminal("chat", "Hi", "--model", "m", "--json", '{"temperature": 0}')
    assert re.fullmatch(r"One\nresumable: .*Restart.*\n two three.\n", shown)


@pytest.mark.parametrize("command", ["events", "check", "download"])
def test_ids_headers_and_errors_cannot_drive_a_terminal(on_terminal, serve, command):
    def handler(exchange):
        if exchange.path == "/error":
            exchange.respond(400, NASTY)
        elif exchange.path == "/type":
            exchange.respond(200, NASTY, {"ETag": NASTY}, content_type=NASTY)
        elif exchange.path == "/redirect":
            exchange.respond(302, "", {"Location": f"/error/../{NASTY}"})
        elif exchange.path == "/ids" and "Last-Event-ID" not in exchange.request.headers:
            exchange.start()
            exchange.send("".join(f"id: {NASTY}{n}\nevent: {NASTY}{n}\ndata: x\n\n" for n in "123"))
        else:
            exchange.respond(400, NASTY)

    server = serve(handler)
    for path in ("/error", "/type", "/redirect", "/ids"):
        _, shown = on_terminal(command, server.url + path, *["-s"] * (command == "download"))
        assert controls(shown) == []
        assert shown or command == "download"
