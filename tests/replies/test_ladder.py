"""The steps that Auto takes when a server cannot resume, and the rules at their seams."""

import json

import pytest

import resumable
from resumable import Auto, DivergedError, HTTPStatusError, NotResumableError, TransportError
from resumable.dialects.base import ANSWER, Frame, Parser, Traits
from resumable.strategies.base import Regeneration
from resumable.testing import Cut, FakeModel, FlakyProxy, LoopbackServer
from tests.dialects.assemblers import Message, assemble
from tests.dialects.support import NO_WAIT, PATHS, body_for
from tests.replies.support import (
    CHAT,
    LATER,
    LLAMA,
    OTHER,
    OVERLOADED,
    REST,
    START,
    TAIL,
    TOOLS,
    WHOLE,
    ask,
    bodies,
    call,
    chunks,
    finishes,
    refuses,
    reworded,
    says,
    stream,
    until_error,
    ways,
)

PROMPT, PREFILL, GUIDED = "Continuation prompt", "Continuation prefill", "Restart guided"
AS_JSON = {"response_format": {"type": "json_object"}}
DOCUMENT = '{"ferry": "the night boat to the islands", "seats": 12, "stops": ["Ås", "Bø"]}'
CODE = "```python\ndef total(rows):\n    result = sum(row.price for row in rows)"
FERRY = "The night ferry leaves the harbour at nine and crosses"


def last_message(body):
    return body["messages"][-1]["content"]


def test_each_step_gives_way_to_the_next(script):
    text = f"{OTHER} {START}"
    answers = [says(text, LLAMA), refuses(400), *[finishes("No.")] * 2, finishes(text + REST)]
    server = script(*answers)
    reply = ask(server, {"max_tokens": 500})
    assert ("".join(reply), ways(reply)) == (text + REST, [PREFILL, PROMPT, GUIDED, GUIDED])
    short, again, once_more = map(last_message, bodies(server)[2:])
    assert short.endswith(f'"{TAIL}"') and "night" not in short
    assert again == "Again, in full. Tell me about the ferry."
    assert bodies(server)[3]["messages"][1] == {"role": "assistant", "content": text + "..."}
    assert bodies(server)[4]["messages"][1]["content"] == text + "\ufffd"
    assert (once_more, bodies(server)[-1]["max_tokens"]) == (again, 500)
    assert not reply.spliced


def test_error_at_the_end_lists_the_steps_and_has_the_first_failure_as_its_cause(always):
    server = always(says(START), finishes(OTHER))
    text, error = until_error(ask(server), DivergedError)
    assert (text, type(error.__cause__), len(server.requests)) == (START, TransportError, 9)
    assert f"Tried: {', '.join([PROMPT, *[GUIDED] * 2, 'Restart', *[GUIDED] * 4])}." in str(error)


@pytest.mark.parametrize("status", [400, 401])
def test_first_failure_is_among_the_causes_of_a_failed_recovery(always, status):
    server = always(stream([*chunks(START), OVERLOADED]), refuses(status))
    error = until_error(ask(server), HTTPStatusError)[1]
    assert (error.status_code, error.__cause__.error) == (status, OVERLOADED["error"])


def test_restart_comes_last_if_the_server_rejects_every_other_request(script):
    reply = ask(script(says(START), refuses(400), refuses(400), finishes(WHOLE)))
    assert ("".join(reply), ways(reply)) == (WHOLE, [PROMPT, GUIDED, "Restart"])


def test_users_strategy_is_asked_again_with_what_was_tried(script):
    class Stubborn(resumable.Restart):
        def recover(self, draft):
            seen.append([str(tried) for tried in draft.tried])
            return Regeneration("Again", draft.request, resumable.strategies.seams.exact)

    seen = []
    reply = ask(script(says(START), *[finishes(OTHER)] * 2, finishes(WHOLE)), strategy=Stubborn())
    assert ("".join(reply), seen) == (WHOLE, [[], ["Again"], ["Again"] * 2])


def test_dialect_with_no_splicer_is_refused_before_a_generation_is_paid_for(script):
    class TokenParser(Parser):
        def parse(self, event):
            return Frame(event, {ANSWER: event.data})

    class Tokens(resumable.Dialect):
        name = "tokens"

        def parser(self, body):
            return TokenParser()

        def traits(self, body):
            return Traits()

    server = script(stream(["One", "two"]))
    with pytest.raises(NotResumableError, match="no splicer"):
        list(ask(server, dialect=Tokens()).events())
    assert len(server.requests) == 1


class TestProbe:
    @pytest.mark.parametrize(
        "dialect", ["openai_chat", "anthropic", "ollama", "openai_completions"]
    )
    @pytest.mark.parametrize("prefill", ["continue", "echo", "ignore", "reject"])
    def test_prefill_is_used_only_where_the_turn_is_left_open(self, dialect, prefill):
        body = body_for(dialect, model="claude-haiku-4-5")
        faults = [Cut(events=9), None] * 2
        with FakeModel(prefill=prefill, diverge=False) as model, FlakyProxy(model.url, faults) as p:
            for _ in range(2):
                reply = resumable.generate(p.url + PATHS[dialect], json=body, retry=NO_WAIT)
                assert "".join(reply) == model.text
        bare = dialect == "openai_completions"
        proven = prefill in ("continue", "echo") or (bare and prefill == "reject")
        assert (reply.recoveries[0].detail == "prefill") == proven
        probes = 1 if bare else {"reject": 1, "echo": 3}.get(prefill, 2)
        assert len(model.probes) == probes  # Only the first reply asks.

    def test_probe_comes_only_at_a_cut_and_holds_nothing_of_the_users(self, script):
        server = script(finishes(WHOLE), says(START, LLAMA), finishes(REST))
        assert ("".join(ask(server)), server.probes) == (WHOLE, [])
        assert "".join(ask(server, {"tools": TOOLS, "user": "zoe"})) == WHOLE
        hi, yes = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes"}
        switches = {"continue_final_message": True, "add_generation_prompt": False}
        assert [probe.json() for probe in server.probes] == [
            {"model": "m", "messages": [hi], "max_tokens": 1},
            {"model": "m", "messages": [hi, yes], "max_tokens": 1, **switches},
        ]

    def test_answer_is_remembered_for_one_model_only(self, always):
        server = always(*[says(START, LLAMA), finishes(REST)] * 3)
        for model in ("m", "m", "other"):
            assert "".join(ask(server, {"model": model})) == WHOLE
        assert [probe.json()["model"] for probe in server.probes] == ["m", "m", "other", "other"]

    def test_router_is_unproven(self, script):
        routed = stream([event | {"provider": "Some Cloud"} for event in chunks(START)], LLAMA)
        server = script(routed, finishes(TAIL + REST))
        assert ("".join(ask(server)), server.probes) == (WHOLE, [])

    @pytest.mark.parametrize("prefill", [True, False])
    def test_callers_word_skips_the_probe(self, script, prefill):
        server = script(says(START), finishes(REST if prefill else TAIL + REST))
        assert ("".join(ask(server, strategy=Auto(prefill=prefill))), server.probes) == (WHOLE, [])


class TestTools:
    CUT_IN_CALL = staticmethod(says(START, after=[call('{"se')]))

    @pytest.mark.parametrize("lead_in", [TAIL, "", "Booking it now."])
    def test_begun_call_is_joined_whatever_words_lead_up_to_it(self, script, lead_in):
        server = script(self.CUT_IN_CALL, finishes(lead_in, "tool_calls", after=[call("{}")]))
        reply = ask(server, {"tools": TOOLS})
        assert assemble("openai_chat", reply.events()) == Message(START, "", [("book", {})])
        assert bodies(server)[1]["tools"] == TOOLS

    @pytest.mark.parametrize("headers", [None, LLAMA])
    def test_generation_without_the_begun_call_does_not_count_and_is_never_seen(
        self, script, headers
    ):
        first = says(START, headers, after=[call('{"se')])
        words = finishes(("" if headers else TAIL) + REST)
        reply = ask(script(first, words, finishes(TAIL, "tool_calls", after=[call("{}")])))
        assert ("".join(reply), len(reply.tool_calls)) == (START, 1)

    def test_demanded_call_must_come(self, always):
        server = always(says(START), finishes(TAIL + REST))
        reply = ask(server, {"tools": TOOLS, "tool_choice": "required"})
        assert until_error(reply, DivergedError)[0] == START

    def test_call_does_not_end_a_text_that_was_cut_in_mid_sentence(self, always):
        server = always(says(START), finishes(TAIL, "tool_calls", after=[call("{}")]))
        assert until_error(ask(server, {"tools": TOOLS}), DivergedError)[0] == START

    def test_begun_call_is_remembered_by_a_checkpoint(self, always):
        server = always(self.CUT_IN_CALL, refuses(401), finishes(TAIL + REST))
        saved = until_error(ask(server), HTTPStatusError)[1].checkpoint
        assert until_error(ask(server, resume_from=saved), DivergedError)[0] == ""


class TestJson:
    def test_guided_restart_keeps_the_schema_and_may_be_tried_again(self, script):
        cut = DOCUMENT[:49]
        server = script(says(cut, LLAMA), finishes('{"boat": 1}'), finishes(DOCUMENT))
        reply = ask(server, AS_JSON)
        assert ("".join(reply), ways(reply), server.probes) == (DOCUMENT, [GUIDED] * 2, [])
        assert all(
            body["response_format"] and cut in last_message(body) for body in bodies(server)[1:]
        )

    @pytest.mark.parametrize("at", range(1, len(DOCUMENT) + 1, 3))
    def test_whitespace_between_tokens_may_differ(self, script, at):
        again = json.dumps(json.loads(DOCUMENT), indent=1, ensure_ascii=False)
        text = "".join(ask(script(says(DOCUMENT[:at]), finishes(again)), AS_JSON))
        assert (text[:at], json.loads(text)) == (DOCUMENT[:at], json.loads(DOCUMENT))

    @pytest.mark.parametrize(
        ("cut", "again"), [('{"a": 1 ', '{"a":12}'), ('{"a": "b c', '{"a": "bc d"}')]
    )
    def test_whitespace_that_means_something_may_not(self, always, cut, again):
        assert (
            until_error(ask(always(says(cut), finishes(again)), AS_JSON), DivergedError)[0] == cut
        )

    @pytest.mark.parametrize(
        ("dialect", "extra"),
        [
            ("openai_responses", {"text": {"format": {"type": "json_object"}}}),
            ("anthropic", {"output_config": {"format": {"type": "json_schema"}}}),
            ("gemini", {"generationConfig": {"responseFormat": [{"text": {}}]}}),
            ("ollama", {"format": "json"}),
        ],
    )
    def test_every_dialect_has_it(self, dialect, extra):
        with FakeModel(DOCUMENT) as model, FlakyProxy(model.url, [Cut(events=11)]) as proxy:
            url, body = proxy.url + PATHS[dialect], body_for(dialect, **extra)
            events = resumable.generate(url, json=body, retry=NO_WAIT).events()
            assert assemble(dialect, events).text == DOCUMENT
        assert [generation.mode for generation in model.generations] == ["fresh", "guided"]


@pytest.mark.parametrize(
    ("first", "second", "rest"),
    [
        (
            CODE,
            "```python\n    result = sum(row.price for row in rows)\n    return result\n```",
            "\n    return result\n```",
        ),
        (CODE, f"{CODE}\n    return result\n```", "\n    return result\n```"),
        (f"{FERRY} \nthe", f"{FERRY}\nthe bay.", " bay."),
        (FERRY, '"harbour at nine and crosses" the bay.', " the bay."),
        (FERRY, '"harbour at nine and crosses the bay."', " the bay."),
        (FERRY, '"...harbour at nine and crosses the bay.', " the bay."),
        (FERRY, "“harbour at nine and crosses” the bay.", " the bay."),
        (FERRY, "'harbour at nine and crosses the bay, doesn't it?'", " the bay, doesn't it?"),
        (FERRY, '"harbour at nine and crosses the "bay" at ten."', ' the "bay" at ten.'),
        (FERRY, '"harbour at nine and crosses" the so-called "bay"', ' the so-called "bay"'),
        (FERRY, "```\nharbour at nine and crosses the bay.\n```", " the bay."),
        (f"{FERRY} ", '"harbour at nine and crosses "the bay" at ten."', '"the bay" at ten.'),
        (f'He said: "{FERRY}', '"harbour at nine and crosses the bay."', ' the bay."'),
        (f'He said: "{FERRY}', '"harbour at nine and crosses" and left.', '" and left.'),
        (
            "All work and no play makes me dull. So I say that All work and no play makes",
            "that All work and no play makes me sad.",
            " me sad.",
        ),
        (
            "Extraordinarily complicated international arrangements collapse overnight. "
            "Extraordinarily complicated international arrangements survive",
            "Extraordinarily complicated international arrangements survive too.",
            " too.",
        ),
    ],
)
@pytest.mark.parametrize("view", ["pieces", "events"])
def test_marks_around_a_continuation_are_dropped(script, first, second, rest, view):
    reply = ask(script(says(first), finishes(second), reworded(first + rest)))
    text = "".join(reply) if view == "pieces" else assemble("openai_chat", reply.events()).text
    assert text == reply.text == first + rest


class TestNothingAdded:
    def test_restart_that_gives_just_the_text_proves_it_whole(self, always):
        reply = ask(always(says("Paris"), finishes("Paris")))
        assert ("".join(reply), ways(reply)) == ("Paris", [GUIDED, "Restart"])

    def test_so_does_one_in_other_words_that_is_no_larger(self, script):
        reply = ask(script(says(WHOLE), finishes("the islands are near."), reworded(WHOLE)))
        assert ("".join(reply), reply.finish_reason) == (WHOLE, "stop")

    @pytest.mark.parametrize("text", ["Here is a Mark", "Here is the first sentence."])
    def test_lazy_model_never_ends_a_reply(self, serve, text):
        def lazy(exchange):
            asked_to_go_on = len(exchange.request.json()["messages"]) > 1
            answer = finishes(text if asked_to_go_on else OTHER) if exchange.number else says(text)
            answer(exchange)

        assert until_error(ask(serve(lazy)), DivergedError)[0] == text


class TestMoney:
    WORDS = " ".join(f"word{n}" for n in range(40))

    @pytest.mark.parametrize(("limit", "words"), [(50, 40), (30, 30), (22, 22)])
    def test_repeat_is_not_charged_to_the_token_limit(self, limit, words):
        model = FakeModel(self.WORDS, continuation="restart", prefill="ignore")
        with model, FlakyProxy(model.url, [Cut(events=21)]) as proxy:
            reply = ask(proxy, {"max_tokens": limit})
            assert "".join(reply).split() == self.WORDS.split()[:words]
        assert reply.finish_reason == ("stop" if words == 40 else "length")

    def test_four_generations_in_a_row_may_add_nothing(self, script):
        server = script(says(START), *[says()] * 3, says(TAIL + " and"), *[says()] * 4)
        text, error = until_error(ask(server), resumable.RetriesExhaustedError)
        assert (text, "4 generations in a row" in str(error)) == (START + " and", True)

    def test_cap_is_hard_and_costs_no_probe(self, script):
        server = script(says(START, LLAMA))
        until_error(ask(server, max_generations=0), resumable.RetriesExhaustedError)
        assert server.probes == []

    def test_rerun_after_a_refusal_sends_nothing_and_read_starts_afresh(self, always, tmp_path):
        server, file = always(says(START), finishes(OTHER)), tmp_path / "reply.json"
        until_error(ask(server, checkpoint_file=file), DivergedError)
        sent = len(server.requests)
        for _ in range(2):
            error = until_error(ask(server, checkpoint_file=file), DivergedError)[1]
            assert ("start afresh" in str(error), error.partial) == (True, START)
        assert len(server.requests) == sent
        assert [ask(server, checkpoint_file=file).read() for _ in range(2)] == [OTHER] * 2
        assert len(server.requests) == sent + 1

    def test_rerun_with_another_strategy_is_tried(self, script):
        server = script(says(START), finishes(OTHER), finishes(TAIL + REST))
        saved = until_error(ask(server, strategy=resumable.Restart()), DivergedError)[1].checkpoint
        assert "".join(ask(server, resume_from=saved, strategy=resumable.Continuation())) == REST

    def test_half_a_json_document_is_not_bought_again_to_see_if_it_is_whole(self, script):
        half = '{"name": "Bike"'
        server = script(says(half), finishes(half), finishes(half + "}"))
        reply = ask(server, {"response_format": {"type": "json_object"}})
        assert ("".join(reply), ways(reply)) == (half + "}", ["Restart guided"] * 2)

    def test_rerun_with_other_means_is_tried(self, always, script):
        server = always(says(START), finishes(OTHER))
        saved = until_error(ask(server), DivergedError)[1].checkpoint
        spare = resumable.Endpoint(script(finishes(TAIL + REST)).url + CHAT)
        assert "".join(ask(server, resume_from=saved, fallbacks=[spare])) == REST


class TestModelThatOnlySeemsToGoOn:
    @pytest.mark.parametrize("mark", ['"', "...", " …", '..."', "”", "……"])
    def test_mark_that_trails_off_or_closes_nothing_ends_no_reply(self, script, mark):
        server = script(says(START), finishes(TAIL + mark), finishes(WHOLE))
        assert "".join(ask(server)) == WHOLE

    @pytest.mark.parametrize("marks", ['""', "“”", "「」"])
    def test_mark_that_closes_a_quote_does(self, script, marks):
        text = f"He said {marks[0]}{WHOLE}"
        server = script(says(text), finishes("the islands are near." + marks[1]), reworded(WHOLE))
        assert "".join(ask(server)) == text + marks[1]

    @pytest.mark.parametrize(
        "again", [f"{TAIL}\n\n{WHOLE}", f"{TAIL} {TAIL}{REST}", f"{TAIL}... {START[:30]}s early."]
    )
    def test_words_that_were_asked_for_and_then_a_new_start(self, script, again):
        server = script(says(START), finishes(again), finishes(WHOLE))
        assert "".join(ask(server)) == WHOLE

    def test_guided_restart_that_gives_the_text_twice(self, script):
        server = script(says(START), refuses(400), finishes(f"{START}\n{WHOLE}"), finishes(WHOLE))
        assert "".join(ask(server)) == WHOLE

    @pytest.mark.parametrize("start", ["The", "The night", "Row, row, row your boat,\n" * 2 + "Go"])
    def test_short_or_repetitive_text_and_then_a_new_start(self, script, start):
        whole = f"{start} ferry sails.{LATER}"
        server = script(says(start), finishes(f"{start}\n\n{whole}"), finishes(whole))
        assert "".join(ask(server)) == whole

    def test_tail_reaches_back_to_where_a_pattern_began(self, script):
        row = "The row is:" + " 0" * 20
        server = script(says(row), finishes("is:" + " 0" * 35), reworded(row))
        assert "".join(ask(server)) == row + " 0" * 15

    def test_lines_that_open_alike_still_go_on(self, script):
        lines = [f"The night ferry to the islands calls at pier {n} next.\n" for n in range(3)]
        server = script(
            says("".join(lines[:2])),
            finishes("calls at pier 1 next.\n" + lines[2]),
            reworded("".join(lines)),
        )
        assert "".join(ask(server)) == "".join(lines)

    @pytest.mark.parametrize("marks", ["「」", "『』"])
    def test_japanese_quote_marks_are_dropped(self, script, marks):
        text = "夜のフェリーは九時に港を出て、湾を静かに渡っていき"
        server = script(
            says(text),
            finishes(f"{marks[0]}{text[-12:]}ます。{marks[1]}"),
            reworded(text + "ます。"),
        )
        assert "".join(ask(server)) == text + "ます。"


@pytest.mark.parametrize("trims", [False, True])
@pytest.mark.parametrize("rest", [start + LATER for start in ("and on.", "\nNext.", "    in.")])
def test_whitespace_that_a_prefill_left_out_is_sent_where_the_model_would_see_it(trims, rest):
    def answer(exchange):
        body = exchange.request.json()
        last = body["messages"][-1]["content"]
        if not body.get("stream"):
            size = len(body["messages"]) + (last.endswith("\n") and not trims)
            exchange.respond(200, {"usage": {"prompt_tokens": size}})
        elif len(body["messages"]) == 1:
            says(START + "\n")(exchange)
        else:
            finishes({START: " where", START + "\n": rest}.get(last, f"{TAIL}\n{rest}"))(exchange)

    with LoopbackServer(answer) as server:
        reply = ask(server)
        assert "".join(reply) == f"{START}\n{rest}"
    assert ways(reply) == ["Continuation prefill", PROMPT if trims else "Continuation prefill"]


@pytest.mark.parametrize("in_stream", [False, True])
def test_echo_counts_only_if_a_stream_has_it(in_stream):
    def answer(exchange):
        body = exchange.request.json()
        prefill = "".join(turn["content"] for turn in body["messages"][1:])
        if not body.get("stream"):
            usage = {"prompt_tokens": len(body["messages"])}
            exchange.respond(200, {"choices": [{"message": {"content": prefill}}], "usage": usage})
        else:
            (finishes(prefill * in_stream + "# Title") if prefill else says("#"))(exchange)

    with LoopbackServer(answer) as server:
        assert "".join(ask(server)) == "## Title"


def test_probe_has_none_of_the_names_of_the_callers_request(script):
    server, names = script(says(START), finishes(WHOLE)), ["Idempotency-Key", "Resumable-Stream-Id"]
    assert "".join(ask(server, headers=dict.fromkeys(names, "mine"))) == WHOLE
    assert [probe.headers.get(name) for probe in server.probes for name in names] == [None] * 4


def test_strategy_that_repeats_a_rejected_request_is_stopped(always):
    class Stubborn(resumable.Continuation):
        def recover(self, draft):
            return self.regenerate(draft)

    server = always(says(START), refuses(400))
    until_error(ask(server, strategy=Stubborn(), total_timeout=2), HTTPStatusError)
    assert len(server.requests) == 17


def test_close_during_a_probe_reports_no_recovery():
    def answer(exchange):
        reply.close() if exchange.number else says(START)(exchange)

    with LoopbackServer(answer) as server:
        reply = ask(server)
        assert ("".join(reply), ways(reply), len(server.requests)) == (START, [], 2)
