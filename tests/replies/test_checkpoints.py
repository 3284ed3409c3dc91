"""Going on with a reply in another run."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from resumable import (
    Auto,
    CheckpointError,
    DivergedError,
    HTTPStatusError,
    NotResumableError,
    Transport,
    UsageError,
)
from resumable.testing import Cut, FakeModel, FlakyProxy
from tests.replies.support import (
    CHAT,
    HOSTED,
    LATER,
    LLAMA,
    MESSAGES,
    OTHER,
    OVERLOADED,
    REST,
    START,
    TAIL,
    WHOLE,
    ask,
    bodies,
    call,
    chunks,
    finishes,
    numbered,
    refuses,
    says,
    stream,
    stream_id,
    until_error,
    ways,
)

SAMPLES = Path(__file__).with_name("samples")
CRASH = """
import json, os, sys, resumable
url, body, file = sys.argv[1:]
for piece in resumable.generate(url, json=json.loads(body), checkpoint_file=file):
    if piece == " harbour":
        os._exit(9)
"""


def stopped(reply, pieces=8):
    """The checkpoint after so many pieces, as it would come out of a database."""
    with reply:
        for _ in range(pieces):
            next(reply)
        return json.loads(json.dumps(reply.checkpoint()))


def relayed(text, **options):
    return stream(numbered(chunks(text, **options)), confirm=True)


def test_another_process_goes_on_from_the_piece_that_was_in_hand(script, tmp_path):
    server, file = script(says(START, LLAMA), finishes(REST)), tmp_path / "reply.json"
    body = json.dumps({"model": "m", "messages": MESSAGES})
    crash = subprocess.run([sys.executable, "-c", CRASH, server.url + CHAT, body, str(file)])
    assert crash.returncode == 9
    reply = ask(server, checkpoint_file=file)
    assert reply.text == "The night ferry leaves the"
    assert ("".join(reply), reply.text) == (" harbour at nine," + REST, WHOLE)
    assert (ways(reply), reply.spliced) == (["Continuation prefill"], True)


def test_checkpoint_includes_the_piece_in_hand(script):
    server = script(says(START), finishes(TAIL + REST))
    reply = ask(server, resume_from=stopped(ask(server), 2))
    assert "The night" + "".join(reply) == WHOLE
    assert reply.recoveries[0].position == len(START)


def test_checkpoint_before_the_first_request_costs_no_extra_generation(script):
    server = script(finishes(WHOLE))
    saved = stopped(ask(server, HOSTED), 0)
    reply = ask(server, HOSTED, resume_from=saved, max_generations=0)
    assert (reply.read(), reply.recoveries) == (WHOLE, [])


def test_finished_reply_is_not_asked_for_again(script, tmp_path):
    last = finishes(WHOLE, "tool_calls", before=[{"reasoning": "Hmm"}], after=[call("{}")])
    server, file = script(last), tmp_path / "reply.json"
    first = ask(server, checkpoint_file=file)
    assert first.read() == WHOLE
    assert list(ask(server, checkpoint_file=file)) == []
    again = ask(server, checkpoint_file=file)
    assert (again.read(), again.reasoning, again.finish_reason) == (WHOLE, "Hmm", "tool_calls")
    assert again.tool_calls == first.tool_calls != []


def test_rest_of_a_finished_reply_comes_from_the_checkpoint(script):
    server = script(finishes(WHOLE))
    saved = stopped(ask(server, strategy=Auto(hold=True)))
    assert "".join(ask(server, resume_from=saved)) == REST


def test_errors_checkpoint_goes_on_with_the_limit_and_the_pin(script):
    server = script(says(START, LLAMA, model="m-2026"), refuses(401), finishes(REST))
    _, error = until_error(ask(server, {"max_tokens": 50}), HTTPStatusError)
    assert "".join(ask(server, {"max_tokens": 50}, resume_from=error.checkpoint)) == REST
    assert (bodies(server)[2]["max_tokens"], bodies(server)[2]["model"]) == (42, "m-2026")


def test_added_seed_is_kept(script):
    server, strategy = script(says(START), finishes(WHOLE)), Auto(seed=True)
    reply = ask(server, strategy=strategy, resume_from=stopped(ask(server, strategy=strategy)))
    assert ("".join(reply), ways(reply)) == (REST, ["Restart"])
    assert server.requests[1].body == server.requests[0].body


def test_side_effects_are_not_run_again_by_a_later_run(script):
    server = script(says(START))
    reply = ask(server, HOSTED, resume_from=stopped(ask(server, HOSTED)))
    assert until_error(reply, NotResumableError)[1].partial == START


def test_file_says_that_the_request_was_sent_before_it_is(script, tmp_path):
    file, seen = tmp_path / "reply.json", []

    def answer(exchange):
        seen.append(json.loads(file.read_text())["sent"])
        finishes(WHOLE)(exchange)

    assert (ask(script(answer), HOSTED, checkpoint_file=file).read(), seen) == (WHOLE, [True])


def test_confirmed_stream_is_replayed_from_its_start(script):
    server = script(relayed(START), relayed(WHOLE, finish="stop"))
    reply = ask(server, HOSTED, resume_from=stopped(ask(server, HOSTED)), max_generations=0)
    assert ("".join(reply), reply.spliced) == (REST, False)
    first, again = server.requests
    assert (stream_id(again), again.headers["Resumable-Resume"]) == (stream_id(first), "1")
    assert "Last-Event-ID" not in again.headers


def test_replay_is_verified(script):
    server = script(relayed(START), relayed(OTHER, finish="stop"))
    assert until_error(ask(server, resume_from=stopped(ask(server))), DivergedError)[0] == ""


def test_replay_of_a_restart_need_not_repeat_the_first_generations_reasoning(script):
    one, two = [{"reasoning": "A boat"}], [{"reasoning": "A ship"}]
    later = relayed(START + " and", before=two), relayed(WHOLE, before=two, finish="stop")
    server = script(says(START, before=one), *later)
    reply = ask(server, {"seed": 1}, resume_from=stopped(ask(server, {"seed": 1}), 9))
    assert ("".join(reply), reply.reasoning) == (" its lamps shiver." + LATER, "A boat")


def test_confirmed_continuation_is_continued_and_not_replayed(script):
    server = script(says(START, LLAMA), relayed(" and its"), finishes(" lamps shiver." + LATER))
    reply = ask(server, resume_from=stopped(ask(server), 10))
    assert (reply.spliced, reply.read(), ways(reply)) == (True, WHOLE, ["Continuation prefill"])
    assert "Resumable-Resume" not in server.requests[2].headers


def test_replay_counts_its_own_usage_once_and_keeps_that_of_earlier_generations(script):
    failed = stream([*chunks(usage={"total_tokens": 10}), OVERLOADED])
    cut = relayed(START, usage={"total_tokens": 3})
    server = script(failed, cut, relayed(WHOLE, finish="stop", usage={"total_tokens": 5}))
    reply = ask(server, resume_from=stopped(ask(server)))
    assert (reply.read(), reply.usage) == (WHOLE, {"total_tokens": 15})


def test_stream_that_the_relay_has_forgotten_goes_by_the_table(script):
    server = script(relayed(START), refuses(410), finishes(TAIL + REST))
    reply = ask(server, resume_from=stopped(ask(server)))
    assert ("".join(reply), ways(reply)) == (REST, ["Continuation prompt"])


@pytest.mark.parametrize("expired", [False, True])
def test_background_job_is_replayed_and_not_started_again(expired):
    body, path = {"input": "Hi", "background": True}, "/v1/responses"
    with FakeModel(WHOLE, expired=expired) as model, FlakyProxy(model.url, [Cut(events=7)]) as url:
        saved = stopped(ask(url, body, path=path), 1)
        assert (saved["finished"], saved["job"].startswith("resp_")) == (False, True)
        assert "The" + "".join(ask(url, body, path=path, resume_from=saved)) == WHOLE
        assert len(model.generations) == 1


def test_checkpoint_holds_no_credential(script):
    options = {"headers": {"Authorization": "Bearer sk-header"}, "params": {"api_key": "sk-query"}}
    server = script(says(START, {"Set-Cookie": "id=sk-cookie"}), finishes(TAIL + REST))
    saved = stopped(ask(server, **options))
    assert "sk-" not in json.dumps(saved)
    assert ask(server, resume_from=saved, params={"api_key": "rotated"}).read() == WHOLE


def test_checkpoint_of_another_question_or_with_other_text_is_refused(script):
    server = script(says(START))
    saved = stopped(ask(server))
    with pytest.raises(CheckpointError, match="another request"):
        ask(server, {"messages": []}, resume_from=saved)
    with pytest.raises(CheckpointError, match="damaged"):
        ask(server, resume_from={**saved, "tracks": {"text": OTHER}})
    with pytest.raises(UsageError, match="from its start"):
        ask(server, resume_from=saved).events()


class Rerouted(Transport):
    """A checkpoint names its URL, and a test's server has another port each time."""

    def __init__(self, transport, server):
        self._transport, self._url = transport, server.url + CHAT

    def send(self, request, abort):
        return self._transport.send(replace(request, url=self._url), abort)


def test_stored_sample_of_format_1_still_opens(script, transport):
    server, saved = script(finishes(REST)), (SAMPLES / "reply-1.json").read_text()
    server.open_turn = True
    origin, rerouted = SimpleNamespace(url="http://127.0.0.1"), Rerouted(transport, server)
    reply = ask(origin, {"max_tokens": 50}, transport=rerouted, resume_from=json.loads(saved))
    assert ("".join(reply), reply.text) == (" leaves the harbour at nine," + REST, WHOLE)
    assert (bodies(server)[0]["model"], bodies(server)[0]["max_tokens"]) == ("m-2026", 42)
