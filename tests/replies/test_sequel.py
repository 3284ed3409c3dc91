"""What follows a seam: a model that repeats the right words, and then does or does not obey."""

import calendar
from itertools import chain, repeat

import pytest

import resumable
from resumable import Auto, Continuation, DivergedError
from resumable.strategies import seams
from resumable.strategies._continuation import GUIDES
from resumable.strategies._samples import pieced_together
from resumable.testing import Cut, FakeModel, FlakyProxy
from resumable.wire.messages import Request
from tests.benchmarks.models import obedient
from tests.dialects.assemblers import assemble
from tests.dialects.support import NO_WAIT, PATHS, body_for
from tests.replies.support import (
    DONE,
    LATER,
    LLAMA,
    MESSAGES,
    OTHER,
    REST,
    START,
    TAIL,
    WHOLE,
    ask,
    bodies,
    call,
    chunks,
    finishes,
    goes_on,
    reworded,
    says,
    stream,
    until_error,
    ways,
)

PROMPT, GUIDED, FRESH = "Continuation prompt", "Restart guided", "Restart"

STORY = "The harbour town woke slowly, and the fishermen pulled their nets ashore." + LATER
STEPS = (
    "1. Build the container image\n2. Push the image to the registry\n3. Update the manifest\n"
    "4. Apply it to the cluster\n5. Watch the rollout\n6. Check the logs for errors"
)
FILTER = (
    "```python\ndef total(rows):\n    result = 0\n    for row in rows:\n        if row.paid:\n"
    "            result += row.price\n    return result\n```"
)
FUNCTIONS = "```python\n{}\n```".format(
    "\n\n".join(
        f"def {name}(a, b):\n    return a {sign} b"
        for name, sign in [("add", "+"), ("subtract", "-"), ("multiply", "*"), ("divide", "/")]
    )
)
HABITS = (
    *("Keep a consistent sleep schedule", "Avoid screens before bedtime", "Keep the room cool"),
    *("Limit caffeine", "Take only short naps", "Get regular exercise", "Eat early", "Read"),
)
TIPS = "\n".join(f"{n}. {habit}" for n, habit in enumerate(HABITS, 1))
TWELVE = "\n".join(f"{n}. At {n} on day {n} of the plan, go to sleep early." for n in range(1, 13))
MONTHS = "\n".join(f"{n}. {calendar.month_name[n]}" for n in range(1, 13))
TABLE = "| Fruit | Price |\n|---|---|\n| Pear | 5 |\n| Plum | 2 |\n| Fig | 7 |\n| Lime | 9 |"
CHINESE = "夜班渡轮九点离开港口，灯光在水面上颤动。一个男孩正在折纸鹤。天亮时，岛屿已经很近了。"
LETTER = "Dear Anna,\n\nThank you for the water. The roses are well.\n\nBest regards,\nTom"

DISOBEYED = {
    "a full stop": (STORY, "pulled their", "."),
    "a full stop in code": (FILTER, "if row", "."),
    "a full stop in a list": (TWELVE, "2 of the plan, go to sleep", "."),
    "a farewell in a fence": (FILTER, "if row", "\n\nI hope this helps!"),
    "the prompt's quote mark": (FILTER, "if row", '"{rest}'),
    "a quote mark in prose": (STORY, "pulled their", '"{rest}'),
    "an ellipsis": (FILTER, "if row", "...{rest}"),
    "the prompt's words": (STORY, "pulled their", " nets. Your answer was cut off.{rest}"),
    "the line again": (STEPS, "the image", " to the registry\n2. Push the image{rest}"),
    "it under a new number": (STEPS, "the image", " to the registry\n3. Push the image{rest}"),
    "an item skipped": (TWELVE, "2 of the plan", ", go to sleep early.\n4. Rise.{rest}"),
    "a new list": (STEPS, "the registry", "\n1. Log in{rest}"),
    "a cell too few": (TABLE, "| Plum", " 2 |\n| Fig | 7 |\n| Lime | 9 |"),
    "a short sentence again": (CHINESE, "纸鹤。", "一个男孩正在折纸鹤。{rest}"),
    "no signature": (LETTER, "The roses", " are well. So are you. I am glad. See you on Monday."),
    "a row again": (TABLE, "| Plum", " | 2 |\n| Plum{rest}"),
    "a line of code again": (FILTER, "for row", " in rows:\n    for row{rest}"),
    "the first line": (STEPS, "the image", " to the registry\n1. Build the container image"),
    "all again": (STEPS, "the image", " to the registry\nIn full:\n{whole}"),
    "all the code again": (FILTER, "if row", ".paid:\n```\nIn full:\n{whole}"),
    "the end of the item": (TIPS, "regular exercise", " to help improve sleep quality."),
    "one more item": (TIPS, "sleep schedule", "\n2. Avoid screens before bedtime"),
    "the end of the line": (FUNCTIONS, "return a +", " b"),
    "the end of the function": (FUNCTIONS, "def multiply", "(a, b):\n    return a * b\n```"),
    "earlier functions": (
        FUNCTIONS,
        "multiply(a, b):\n    return",
        " a * b\n\ndef subtract(a, b):\n    return a - b\n\ndef add(a, b):\n    return a + b\n```",
    ),
    "an excuse": (
        MONTHS,
        "August\n9.",
        "\n\nNote: Since you asked for a list, I didn't provide a complete list...",
    ),
    "the end of the sentence": (CHINESE, "水面上", "颤动。"),
}


def up_to(whole, words):
    return whole[: whole.index(words) + len(words)]


def model(serve, whole, old, after_repeat, times):
    """It disobeys so many orders, and words each fresh answer in another way."""
    orders = []

    def answer(exchange):
        messages = exchange.request.json()["messages"]
        if len(messages) == 1:
            return (reworded(whole) if exchange.number else says(old))(exchange)
        orders.append(order := messages[-1]["content"])
        repeat = seams.anchor(old) if "Complete it" in order else old
        rest = whole[len(old) :]
        wrong = after_repeat.format(rest=rest, whole=whole)
        return finishes(repeat + (wrong if len(orders) <= times else rest))(exchange)

    return serve(answer)


@pytest.mark.parametrize("name", DISOBEYED)
def test_step_that_goes_wrong_after_its_repeat_gives_way_to_the_next(serve, name):
    whole, words, wrong = DISOBEYED[name]
    reply = ask(model(serve, whole, up_to(whole, words), wrong, 1), strategy=Auto(prefill=False))
    assert ("".join(reply), reply.finish_reason) == (whole, "stop")


@pytest.mark.parametrize("name", DISOBEYED)
def test_model_that_always_does_so_ends_in_an_error_with_nothing_of_it_delivered(serve, name):
    whole, words, wrong = DISOBEYED[name]
    server = model(serve, whole, old := up_to(whole, words), wrong, 99)
    assert until_error(ask(server, strategy=Auto(prefill=False)), DivergedError)[0] == old
    assert len(server.requests) <= 1 + 8


@pytest.mark.parametrize("name", ["a full stop", "one more item", "an ellipsis", "a row again"])
def test_continuation_alone_has_the_same_checks(serve, name):
    whole, words, wrong = DISOBEYED[name]
    old = up_to(whole, words)
    assert "".join(ask(model(serve, whole, old, wrong, 1), strategy=Continuation())) == whole
    reply = ask(model(serve, whole, old, wrong, 99), strategy=Continuation())
    assert until_error(reply, DivergedError)[0] == old


@pytest.mark.parametrize("lazy", [0, 1])
@pytest.mark.parametrize("name", ["the end of the item", "one more item", "the end of the line"])
def test_early_end_is_doubted_at_a_server_without_finish_reasons(serve, name, lazy):
    """Asked to go on after its own early end, the model would say that it has finished."""
    whole, words, wrong = DISOBEYED[name]
    old, orders = up_to(whole, words), []

    def answer(exchange):
        messages = exchange.request.json()["messages"]
        if not exchange.number:
            return says(old)(exchange)
        text = f"Oh! {whole}"
        if len(messages) > 1:
            orders.append(order := messages[-1]["content"])
            shown = next(t for t in (whole, old + wrong, old) if t in messages[1]["content"])
            repeat = seams.anchor(shown) if "Complete it" in order else shown
            rest = wrong if len(orders) <= lazy else whole[len(old) :]
            text = repeat + rest * (shown == old)
        return stream([*chunks(text), DONE], ending="end")(exchange)

    assert "".join(ask(serve(answer), strategy=Auto(prefill=False))) == whole


class TestFaultThatShowsLate:
    def test_fence_that_is_never_closed(self, script):
        old = up_to(FILTER, "in rows:")
        rest = "".join(f"\n        result += row.cells[{n}]" for n in range(60))
        text, error = until_error(ask(script(says(old), finishes(old + rest))), DivergedError)
        assert (text, "fence" in str(error)) == (old + rest, True)

    def test_unless_a_stop_sequence_ends_the_reply_there(self, script):
        whole = FILTER.removesuffix("\n```")
        server = script(says(up_to(FILTER, "in rows:")), finishes(whole), reworded(whole))
        assert "".join(ask(server, {"stop": ["\n```"]})) == whole

    def test_or_the_callers_prefill_has_opened_the_one_that_it_closes(self, script):
        opening, _, whole = FILTER.partition("\n")
        server = script(says(up_to(whole, "in rows:")), finishes(f"{whole}\n{LATER}"))
        messages = [*MESSAGES, {"role": "assistant", "content": opening + "\n"}]
        assert "".join(ask(server, {"messages": messages})) == f"{whole}\n{LATER}"

    def test_whole_answer_a_second_time(self, script):
        server = script(says(START), finishes(f"{TAIL}{REST}\nIn full:\n{WHOLE}"))
        assert "began the answer again" in str(until_error(ask(server), DivergedError)[1])

    def test_first_line_as_a_refrain_is_none(self, script):
        rest = f"{REST}\n{START} as ever."
        assert "".join(ask(script(says(START), finishes(TAIL + rest)))) == START + rest


class TestEndSoonAfterTheSeam:
    SHORT = " and its lamps shiver."

    @pytest.mark.parametrize("view", ["pieces", "events"])
    def test_fresh_answer_of_its_size_vouches_for_it_and_is_never_seen(self, script, view):
        server = script(says(START), finishes(TAIL + self.SHORT), finishes(OTHER))
        reply = ask(server, {"max_tokens": 99})
        text = "".join(reply) if view == "pieces" else assemble("openai_chat", reply.events()).text
        assert (text, ways(reply), reply.spliced) == (START + self.SHORT, [PROMPT, FRESH], True)
        assert server.requests[2].body == server.requests[0].body

    @pytest.mark.parametrize("dialect", sorted(set(PATHS) - {"openai_completions"}))
    def test_in_every_dialect(self, dialect):
        text = START + self.SHORT
        with FakeModel(text, prefill="ignore") as fake, FlakyProxy(fake.url, [Cut(events=9)]) as p:
            options = {"json": body_for(dialect), "retry": NO_WAIT, "strategy": Auto(prefill=False)}
            reply = resumable.generate(p.url + PATHS[dialect], **options)
            assert assemble(dialect, reply.events()).text == reply.text == text
        assert fake.generations[-1].choices[0].joined("text") != text

    def test_fresh_answer_that_repeats_the_text_is_used_itself(self, script):
        reply = ask(script(says(START), finishes(TAIL + self.SHORT), finishes(WHOLE)))
        assert ("".join(reply), reply.spliced) == (WHOLE, False)

    def test_fresh_answer_that_ends_in_a_call_vouches_for_no_stop(self, script):
        calls = finishes(OTHER, "tool_calls", after=[call("{}")])
        last = finishes(START + self.SHORT, "tool_calls", after=[call("{}")])
        reply = ask(script(says(START), finishes(TAIL + self.SHORT), calls, last))
        assert ("".join(reply), len(reply.tool_calls)) == (START + self.SHORT, 1)

    def test_two_endings_alike_will_do_if_fresh_answers_vary_in_size(self, script):
        larger = [finishes(OTHER + more) for more in (" Gulls follow.", " It is calm. We sleep.")]
        endings = [finishes(TAIL + self.SHORT), finishes(START + " as it should.")]
        server = script(says(START), endings[0], larger[0], endings[1], larger[1])
        assert "".join(ask(server)) == START + self.SHORT

    def test_ending_comes_in_its_own_generations_events_and_all_are_counted(self, script):
        ending = finishes(TAIL + self.SHORT, name="ending", usage={"completion_tokens": 9})
        fresh = finishes(OTHER, name="fresh", usage={"completion_tokens": 11})
        reply = ask(script(says(START), ending, fresh))
        assert "".join(reply) == START + self.SHORT
        counts = [(run.id, run.usage["completion_tokens"]) for run in reply.generations[1:]]
        assert counts == [("fresh", 11), ("ending", 9)]

    def test_fresh_answer_may_be_longer_if_it_ends_on_the_same_word(self, always):
        server = always(
            says("Hello there"), finishes("Hello there!"), finishes("Oh, well, hi there!")
        )
        assert "".join(ask(server)) == "Hello there!"

    def test_fresh_answer_that_is_far_too_small_vouches_for_nothing(self, script):
        old = up_to(WHOLE, "each passenger.")
        answers = finishes(old + " Gulls follow."), finishes("No."), finishes(WHOLE)
        assert "".join(ask(script(says(old), *answers, finishes(OTHER + LATER)))) == WHOLE

    def test_end_is_not_believed_once_another_generation_has_gone_past_it(self, script):
        old, signed = START + self.SHORT, "\n\nBest regards,\nTom"
        larger = finishes(OTHER + " It is calm. Gulls follow.\n\nYours,\nTom")
        server = script(says(old), finishes(old), larger, finishes(old + signed), finishes(OTHER))
        assert "".join(ask(server)) == old + signed

    def test_three_endings_alike_will_do_if_each_has_other_words(self, script):
        larger = finishes(OTHER + " Gulls follow.")
        one, two, three = (
            finishes(f"{START} as it {verb}.") for verb in ("should", "must", "does")
        )
        server = script(says(START), one, larger, two, larger, three)
        assert "".join(ask(server)) == START + " as it does."

    def test_token_limit_is_an_end_that_needs_no_witness(self, script):
        reply = ask(script(says(START), finishes(TAIL + " and its", "length")))
        assert ("".join(reply), reply.finish_reason) == (START + " and its", "length")

    def test_fresh_answer_is_not_read_far_past_the_size_in_question(self, script):
        endless = stream(chunks("Word after word. " * 400), ending="end")
        reply = ask(script(says(START), finishes(TAIL + self.SHORT), endless, finishes(WHOLE)))
        assert ("".join(reply), ways(reply)) == (WHOLE, [PROMPT, FRESH, GUIDED])


class TestFreshAnswer:
    DOUBTED = " | 2 |"

    def test_is_used_if_only_its_introduction_and_padding_differ(self, script):
        old, fresh = up_to(TABLE, "| Plum"), f"Here it is:\n\n{TABLE}".replace("---", "-----")
        fresh = fresh.replace("Pear", "Pear  ")
        reply = ask(script(says(old), finishes(old + self.DOUBTED), finishes(fresh)))
        assert ("".join(reply), ways(reply)) == (TABLE, [PROMPT, FRESH])

    @pytest.mark.parametrize(
        ("old", "new"),
        [
            ("Summer is hot and dry", "Spring is mild. Summer is hot and dry."),
            ("200 people came to the fair", "1,200 people came to the fair."),
            ("香蕉和橙子都是很好吃的水果，", "苹果、香蕉和橙子都是很好吃的水果，我都喜欢。"),
            ("pears and plums are sweet", "Apples, pears and plums are sweet."),
            ("Three reasons:\n\n1. It is cheap", "Five reasons:\n\n1. It is cheap."),
            ("```\nprint(total, count)", "print(total, count)\nprint(rest)"),
            ("if row.paid:\n  total", "if row.paid:\n    total += 1"),
        ],
    )
    def test_is_not_used_if_more_differs(self, old, new):
        assert seams.in_other_layout(old, new) is None

    def test_is_checked_too_if_it_shares_the_delivered_start(self, script):
        old = up_to(TIPS, "before bedtime")
        stuck = finishes(f"{old}\n3. Keep the room cool\n4. Keep the room cool")
        lazy = finishes(old + "\n3. Read")
        reply = ask(script(says(old), lazy, stuck, finishes(TIPS)))
        assert ("".join(reply), ways(reply)) == (TIPS, [PROMPT, FRESH, FRESH])

    def test_counts_though_it_leaves_its_fence_open(self, script):
        old, unclosed = up_to(FUNCTIONS, "a /"), finishes(FUNCTIONS.removesuffix("\n```"))
        reply = ask(script(says(old), finishes(FUNCTIONS), unclosed, unclosed, finishes(FUNCTIONS)))
        assert ("".join(reply), ways(reply)) == (FUNCTIONS, [PROMPT, FRESH, FRESH, GUIDED])

    def test_is_shown_as_a_sample_to_a_model_that_has_failed_three_times(self, script):
        server = script(
            says(START), *[finishes("No.")] * 3, finishes(OTHER), finishes("No."), finishes(WHOLE)
        )
        assert "".join(ask(server, strategy=Auto(prefill=False))) == WHOLE
        quoting, again = ([turn["content"] for turn in b["messages"]] for b in bodies(server)[5:])
        assert quoting[1:] == [OTHER, GUIDES[0].replace("{text}", START)]
        assert again[1:] == [OTHER, again[0], START, f"Again, in full. {again[0]}"]

    def test_table_with_the_same_first_rows_shows_what_the_others_hold(self, script):
        old, fresh = up_to(TABLE, "| Plum"), finishes(f"# Prices\n{TABLE}")
        garbled = finishes(old + " 2 | 2 |\n| Fig 7 | 7 |\n| Lime 9 | 9 |")
        assert "".join(ask(script(says(old), garbled, fresh, finishes(TABLE)))) == TABLE

    @pytest.mark.parametrize("row", ["| Plum 2 |  |  |", "| Plum |  | 2 |"])
    def test_table_shows_that_the_same_words_are_in_the_wrong_cells(self, serve, row):
        whole = "| Fruit | Price | Note |\n|---|---|---|\n| Pear | 5 |  |\n| Plum | 2 |  |"
        old, moved = up_to(whole, "| Pear"), whole.replace("| Plum | 2 |  |", row)
        server = serve(goes_on(old, repeat(moved), finishes(f"# Prices\n{whole}")))
        reply = ask(server, strategy=Auto(prefill=False))
        assert until_error(reply, DivergedError)[0] == old

    def test_table_shows_so_in_spite_of_a_blank_first_cell(self, serve):
        old = "|  | Fruit | Price |\n|---|---|---|\n| Pear"
        doubled = old + " | 5 | 5 |\n| Plum | 2 | 2 |\n| Fig | 7 | 7 |\n| Lime | 9 | 9 |"
        server = serve(goes_on(old, repeat(doubled), finishes(TABLE)))
        reply = ask(server, strategy=Auto(prefill=False))
        assert until_error(reply, DivergedError)[0] == old

    def test_shows_that_endings_which_agree_leave_out_what_was_asked_for(self, script):
        old, whole = (
            "Spring is mild and wet. Summer is hot and dry. Autumn",
            " is cool. Winter too.",
        )
        one, two = (finishes(f"{old} is {word} and windy.") for word in ("cool", "grey"))
        fresh = "It thaws in spring. Summer is warm. Autumn is grey. Winter is cold."
        answers = one, finishes(fresh), two, finishes(f"{fresh} It snows."), finishes(old + whole)
        question = {"messages": [{"role": "user", "content": "From spring to winter?"}]}
        assert "".join(ask(script(says(old), *answers), question)) == old + whole

    def test_two_with_as_many_items_belie_a_list_that_ends_long_after_the_seam(self, script):
        old, fresh = up_to(TWELVE, "2 of the plan"), reworded(TWELVE)
        lazy, short = finishes(old + "."), finishes(TWELVE.partition("\n9.")[0])
        assert (
            "".join(ask(script(says(old), lazy, fresh, lazy, fresh, short, finishes(TWELVE))))
            == TWELVE
        )

    def test_is_outweighed_by_four_generations_that_add_nothing(self, script):
        old = "Spring is mild. Summer is hot. Autumn is cool. Winter is cold."
        same, fresh = finishes(old), old.replace(" is ", " is, as a rule and in most places, ")
        answers = same, finishes(fresh), same, finishes(f"{fresh} It snows."), same, same
        assert "".join(ask(script(says(old), *answers))) == old

    def test_vouches_for_a_list_with_as_many_items_however_short(self, script):
        old, wordy = up_to(TIPS, "7. Eat"), TIPS.replace(". ", ". If you can, and at any age: ")
        assert "".join(ask(script(says(old), finishes(TIPS), finishes(wordy)))) == TIPS

    def test_with_the_same_last_line_is_not_outweighed_by_one_that_rambles(self, script):
        old, rambling = up_to(LETTER, "Best regards"), finishes(WHOLE * 2)
        answers = finishes(LETTER), rambling, finishes(LETTER), reworded(LETTER)
        assert "".join(ask(script(says(old), *answers))) == LETTER

    @pytest.mark.parametrize("cut", ["| Pl", "| Plum |"])
    def test_table_with_a_row_of_its_own_is_belied_wherever_it_was_cut(self, script, cut):
        whole = "| Fruit | Price |\n|---|---|\n| Pear | 5 |\n| Plum | 2 |\n| Fig | 7 |"
        more, fresh = f"{whole}\n| Other | 0 |", whole.replace("| ", "|").replace("---", "-")
        server = script(says(up_to(whole, cut)), *map(finishes, (more, fresh, whole, fresh)))
        assert "".join(ask(server, strategy=Auto(prefill=False))) == whole

    def test_vouches_for_an_end_in_a_link(self, script):
        old, fresh = "They are online. You can find them all at", "See the site. It has them all."
        whole = f"{old} https://example.com/docs"
        answers = [finishes(whole), finishes(fresh)] * 2
        assert "".join(ask(script(says(old), *answers, *[finishes(whole)] * 2))) == whole

    def test_does_not_vouch_after_another_generation_broke_off_further_on(self, serve):
        old = "".join(f"Step {n} is simple. " for n in "ABCDEFG") + "Then you copy the"
        fresh = " ".join(f"Part {n} is simple." for n in "ABCDEFGHI")

        def answer(exchange):
            if len(exchange.request.json()["messages"]) == 1:
                return (finishes(fresh) if exchange.number else says(old))(exchange)
            more = " Never delete the source before you" * (exchange.number == 1)
            return finishes(f"{old} files.{more}")(exchange)

        assert (
            until_error(ask(serve(answer), strategy=Auto(prefill=False)), DivergedError)[0] == old
        )

    def test_vouches_for_a_table_with_as_many_rows_in_spite_of_its_heading(self, script):
        old, fresh = up_to(TABLE, "| Fig"), finishes(f"# Table\nIn cents.\n{TABLE}")
        question = {"messages": [{"role": "user", "content": "A table of prices, please."}]}
        assert "".join(ask(script(says(old), finishes(TABLE), fresh), question)) == TABLE

    def test_vouches_for_a_shorter_text_with_the_same_last_line(self, script):
        longer = LETTER.replace("Dear Anna,", "Hi!\n\nIt was good to see you. I hope you are well.")
        server = script(says(up_to(LETTER, "are well.")), finishes(LETTER), finishes(longer))
        assert "".join(ask(server)) == LETTER


class TestTopicThatIsNamedLast:
    OLD = "A cat is small and quiet. It sleeps all day. A dog is large"
    DOG = " and loud. It barks at night."
    FRESH = "The cat is small and quiet. The dog is large and loud. The rabbit is shy."

    def joined(self, script, question, *answers):
        server = script(says(self.OLD), *map(finishes, answers))
        return "".join(ask(server, {"messages": [{"role": "user", "content": question}]}))

    @pytest.mark.parametrize("padding", ["", " It barks at the postman, the van and the moon." * 2])
    def test_must_come_however_large_the_text_is(self, script, padding):
        lazy, whole = self.OLD + self.DOG, f"{self.OLD}{self.DOG} A rabbit is shy."
        padded = [f"{lazy}{padding.replace('moon', 'sun', 1)}"] if padding else []
        answers = lazy, self.FRESH, *padded, *[whole] * 2
        assert self.joined(script, "Describe a cat, a dog and a rabbit.", *answers) == whole

    def test_is_waited_for_long_after_the_seam(self, script):
        lazy = self.OLD + self.DOG + LATER
        answers = lazy, self.FRESH, (whole := f"{lazy} A rabbit is shy.")
        assert self.joined(script, "Describe a cat, a dog and a rabbit.", *answers) == whole

    @pytest.mark.parametrize(
        "question",
        [
            "Hi, tell me of a cat, thanks!",
            "Describe a cat, a dog and a gull, please.",
            "Describe ships, cars and planes.",
        ],
    )
    def test_long_ending_that_lacks_none_takes_no_fresh_answer(self, script, question):
        whole = f"{self.OLD}{self.DOG}{LATER} A gull is bold."
        assert self.joined(script, question, whole) == whole

    def test_long_ending_stands_if_a_fresh_answer_lacks_it_too(self, script):
        whole, fresh = self.OLD + self.DOG + LATER, "Cats nap. Dogs bark. Bunnies hop. " * 9
        assert self.joined(script, "Describe a cat, a dog and a rabbit.", whole, fresh) == whole

    @pytest.mark.parametrize("end", [".\n\n## Rabbits", ".\n\nNow for rabbits:", " like rabbits."])
    def test_does_not_end_a_small_text_by_being_named(self, script, end):
        whole = f"{self.OLD}{self.DOG}{LATER} A rabbit is shy."
        wordy = f"{self.FRESH} It hops. It digs. It eats grass. It lives long."
        answers = self.OLD + end, wordy, whole
        assert self.joined(script, "Describe cats, dogs and rabbits.", *answers) == whole

    @pytest.mark.parametrize(
        "question", ["These pets: cat, dog, rabbit.", "Describe one cat, one dog & one rabbit."]
    )
    def test_must_come_however_the_list_is_written(self, script, question):
        lazy, whole = self.OLD + self.DOG, f"{self.OLD}{self.DOG} A rabbit is shy."
        assert self.joined(script, question, lazy, self.FRESH, whole) == whole

    def test_long_ending_may_have_it_in_other_words(self, script):
        whole = f"{self.OLD}{self.DOG}{LATER} A bunny is shy."
        answers = whole, self.FRESH, whole, self.FRESH
        assert self.joined(script, "Describe a cat, a dog and a rabbit.", *answers) == whole

    def test_may_come_in_another_form(self, script):
        whole, fresh = f"{self.OLD}. A rabbit is shy.", self.FRESH.replace("bit is", "bits are")
        assert self.joined(script, "Describe a cat, a dog and rabbits.", whole, fresh) == whole

    @pytest.mark.parametrize("question", ["Can you show a cat, a dog?", "A cat and a dog to see?"])
    def test_other_words_of_the_question_need_not_come(self, script, question):
        whole, fresh = self.OLD + self.DOG, "The cat is small. The dog is large. Can you see?"
        assert self.joined(script, question, whole, fresh) == whole

    def test_words_of_an_introduction_need_not_come(self, script):
        whole = self.OLD + self.DOG
        fresh = "Here are the two pets:\n" + whole.replace("A ", "One ")
        assert self.joined(script, "Describe two pets.", whole, fresh) == whole

    def test_clause_after_a_comma_lists_no_topics(self, script):
        whole, fresh = self.OLD + self.DOG, "You may like a cat. A dog is what I suggest."
        assert self.joined(script, "Hi, I am alone, what do you suggest?", whole, fresh) == whole

    def test_is_not_excused_by_a_fresh_answer_that_has_it_in_another_form(self, script):
        lazy, whole = self.OLD + self.DOG, f"{self.OLD}{self.DOG} A rabbit is shy."
        plural = "Cats are small and quiet. Dogs are large and loud. Rabbits are shy."
        answers = lazy, self.FRESH, lazy, plural, whole
        assert self.joined(script, "Describe a cat, a dog and a rabbit.", *answers) == whole


class TestCountInTheQuestion:
    OLD = "1. Keep a consistent sleep"
    LAZY = f"{OLD} schedule\n\nIt helps.{LATER}"

    def joined(self, script, question, *answers):
        server = script(says(self.OLD), *map(finishes, answers))
        return "".join(ask(server, {"messages": [{"role": "user", "content": question}]}))

    def test_long_ending_with_too_few_items_is_asked_for_again(self, script):
        fresh = TIPS.replace("Keep", "Have")
        assert self.joined(script, "Give 8 tips.", self.LAZY, fresh, TIPS) == TIPS

    def test_fresh_answer_that_begins_with_the_text_is_held_to_it_too(self, script):
        lazy, short = up_to(TIPS, "bedtime"), up_to(TIPS, "Eat early")
        assert self.joined(script, "Give 8 tips.", lazy, short, TIPS) == TIPS

    def test_two_such_fresh_answers_show_that_it_is_no_count(self, script):
        lazy = up_to(TIPS, "bedtime")
        assert self.joined(script, "I sleep 9 hours.", lazy, TIPS, TIPS) == TIPS

    def test_item_of_two_short_words_may_not_come_twice(self, script):
        whole = f"{self.OLD} time\n2. Warm milk\n3. Dim light\n4. Cool air"
        twice, fresh = whole.replace("Cool air", "Warm milk"), whole.replace("Keep", "Have")
        assert self.joined(script, "Tips?", twice, fresh, whole) == whole

    def test_labels_may_recur_where_one_fresh_answer_has_them_so(self, script):
        whole = f"{self.OLD} time\n2. Positive\n3. Negative\n4. Positive"
        fresh = "1. Have a sleep time\n2. B: Positive\n3. C: Negative\n4. D: Positive"
        answers = whole, fresh, whole, whole.replace("Keep", "Have"), whole, whole
        assert self.joined(script, "Label these.", *answers) == whole

    def test_one_fresh_answer_with_an_item_twice_excuses_none(self, script):
        whole = f"{self.OLD} time\n2. Warm milk\n3. Dim light\n4. Cool air"
        twice = whole.replace("Cool air", "Warm milk")
        fresh = [text.replace("Keep", "Have") for text in (whole, twice)]
        assert self.joined(script, "Tips?", twice, fresh[0], twice, fresh[1], whole) == whole

    def test_last_item_is_waited_for_to_its_end(self, script):
        start = up_to(TIPS, "8. ")
        twice, fresh = start + TIPS.splitlines()[1][3:], TIPS.replace("Keep", "Have")
        assert self.joined(script, "Give 8 tips.", twice, fresh, TIPS) == TIPS

    def test_longer_ending_gives_way_to_that_of_both_fresh_answers(self, script):
        whole = f"{self.OLD} time\n2. Warm milk\n3. Dim light"
        longer, fresh = (
            f"{self.OLD} time\n\nThat is all.\nRest.\nBye.",
            whole.replace("Keep", "Have"),
        )
        assert self.joined(script, "Tips?", longer, fresh, whole, fresh) == whole

    def test_items_may_be_spread_over_two_lists(self, script):
        whole = TIPS.replace("5. ", "\nBy day:\n1. ")
        whole = whole.replace("6. ", "2. ").replace("7. ", "3. ").replace("8. ", "4. ")
        assert self.joined(script, "Give 8 tips.", whole, TIPS.replace("Keep", "Have")) == whole

    @pytest.mark.parametrize("last", ["5. ", "6. "])
    def test_an_earlier_list_does_not_make_up_the_count(self, script, last):
        start = f"{self.OLD} time\n2. A bed\n3. A lamp\n4. A book\n\nSteps:\n"
        lazy, whole = start + TIPS.partition(f"\n{last}")[0], start + TIPS
        answers = lazy, whole.replace("Keep", "Have"), whole
        assert self.joined(script, "Give 8 steps.", *answers) == whole

    def test_fresh_answers_that_lack_one_item_still_refuse_a_list_far_short(self, script):
        lazy, fresh = TIPS.partition("\n7. ")[0], TIPS.replace("Keep", "Have")
        with pytest.raises(DivergedError):
            self.joined(script, "Give 9 tips.", lazy, fresh, lazy, fresh, *[lazy] * 4)

    def test_old_things_are_counted(self, script):
        fresh = TIPS.replace("Keep", "Have")
        assert self.joined(script, "Give 8 good old tips.", self.LAZY, fresh, TIPS) == TIPS

    def test_an_age_is_no_count(self, script):
        assert self.joined(script, "My 9 year old is tired.", self.LAZY) == self.LAZY

    def test_second_fresh_answer_that_is_far_short_does_not_stand(self, script):
        lazy, half = up_to(TIPS, "sleep schedule"), TIPS.partition("\n5. ")[0]
        answers = lazy, TIPS.replace("Keep", "Have"), lazy, half, TIPS
        assert self.joined(script, "Give 10 tips.", *answers) == TIPS

    def test_second_fresh_answer_is_not_held_to_a_number_that_is_no_count(self, script):
        lazy, seven = up_to(TIPS, "sleep schedule"), TIPS.partition("\n8. ")[0]
        answers = lazy, TIPS.replace("Keep", "Have"), lazy, seven
        assert self.joined(script, "My 12 cats wake me.", *answers) == seven

    def test_number_that_no_fresh_answer_meets_refuses_nothing(self, script):
        fresh = TIPS.replace("Keep", "Have")
        answers = self.LAZY, fresh, self.LAZY, fresh, self.LAZY
        assert self.joined(script, "My 12 cats wake me.", *answers) == self.LAZY

    def test_number_that_a_fresh_answer_does_not_follow_is_no_count(self, script):
        assert self.joined(script, "I sleep 5 hours.", self.LAZY, "Nap. Run.") == self.LAZY

    def test_fresh_answer_that_was_cut_short_shows_that_there_are_more(self, script):
        fresh = finishes(up_to(TIPS, "6. Get").replace("Keep", "Have"), "length")
        server = script(says(self.OLD), finishes(self.LAZY), fresh, finishes(TIPS))
        body = {"messages": [{"role": "user", "content": "Give 8 tips."}]}
        assert "".join(ask(server, body)) == TIPS

    def keeping_to(self, serve, text, question, strategy):
        def answer(exchange):
            if len(exchange.request.json()["messages"]) > 1:
                return finishes(text)(exchange)
            return (finishes(up_to(TWELVE, "day 9")) if exchange.number else says(self.OLD))(
                exchange
            )

        body = {"messages": [{"role": "user", "content": question}]}
        return ask(serve(answer), body, strategy=strategy)

    @pytest.mark.parametrize("strategy", [Auto(prefill=False), Continuation()])
    def test_model_may_keep_to_one_item_less_than_a_number(self, serve, strategy):
        assert "".join(self.keeping_to(serve, TIPS, "I sleep 9 hours. Tips?", strategy)) == TIPS

    @pytest.mark.parametrize("strategy", [Auto(prefill=False), Continuation()])
    def test_model_that_keeps_far_short_is_refused(self, serve, strategy):
        reply = self.keeping_to(serve, up_to(TIPS, "exercise"), "Give 9 tips.", strategy)
        assert until_error(reply, DivergedError)[0] == self.OLD

    @pytest.mark.parametrize(
        "question",
        ["8 tips for 14 days", "Python 3.12 tips", "5-10 tips", "Up to 10 tips", "I am 34 now."],
    )
    def test_list_that_lacks_none_takes_no_fresh_answer(self, script, question):
        assert self.joined(script, question, TIPS) == TIPS


class TestStopAfterTheLastTitle:
    SHAPES = (
        "{n}. **{title}**: {body}",
        "{n}. **{title}:** {body}",
        "{n}. {title}: {body}",
        "{n}. **{title}**\n   {body}",
        "- **{title}**\n  {body}",
        "**{n}. {title}**\n{body}\n",
        "### {n}. {title}\n{body}\n",
    )

    def text(self, shape, body):
        items = (shape.format(n=n, title=t, body=body.format(n)) for n, t in enumerate(HABITS, 1))
        return "\n".join(items).rstrip()

    @pytest.mark.parametrize("cut", ["Get regular", "Eat"])
    @pytest.mark.parametrize("shape", SHAPES)
    def test_is_not_the_end(self, script, shape, cut):
        whole, fresh = self.text(shape, "It helps in week {}."), self.text(shape, "Try {} times.")
        lazy = whole.removesuffix("It helps in week 8.").rstrip()
        server = script(says(up_to(whole, cut)), *map(finishes, (lazy, fresh, whole, fresh)))
        assert "".join(ask(server, strategy=Auto(prefill=False))) == whole

    @pytest.mark.parametrize("shape", SHAPES)
    def test_is_not_vouched_for_when_the_cut_came_there(self, serve, shape):
        whole, fresh = self.text(shape, "It helps in week {}."), self.text(shape, "Try {} times.")
        lazy = whole.removesuffix("It helps in week 8.").rstrip()

        def answer(exchange):
            if exchange.request.json()["messages"] != MESSAGES:
                return finishes(lazy)(exchange)
            return (finishes(fresh) if exchange.number else says(lazy))(exchange)

        reply = ask(serve(answer), strategy=Auto(prefill=False))
        assert until_error(reply, DivergedError)[0] == lazy

    def test_is_an_error_long_after_the_seam(self, script):
        lazy = self.text(self.SHAPES[0], "It helps in week {}.").rpartition(" It")[0]
        server = script(says(up_to(lazy, "Avoid screens")), finishes(lazy))
        assert until_error(ask(server, strategy=Auto(prefill=False)), DivergedError)[0] == lazy

    @pytest.mark.parametrize("last", ["Total: $680", "Total 680", "Answer: yes"])
    def test_label_with_its_value_is_no_title(self, script, last):
        whole = self.text("- **{title}**: {body}", "It helps.") + f"\n- **{last}**"
        assert "".join(ask(script(says(up_to(whole, "Avoid screens")), finishes(whole)))) == whole

    def test_heading_that_gives_a_result_is_no_title(self, script):
        whole = self.text("### {n}. {title}\n{body}\n", "It helps.") + "\n\n### 9. Answer: x = 4"
        assert "".join(ask(script(says(up_to(whole, "Avoid screens")), finishes(whole)))) == whole

    @pytest.mark.parametrize(
        "title",
        ["Enable 2FA", "Bonus: naps", "Open the port: 8080", "Set n = 0", "Result: expect 200"],
    )
    @pytest.mark.parametrize("shape", ["{n}. **{title}**: {body}", "### {n}. {title}\n{body}\n"])
    def test_title_may_have_a_digit_or_a_colon(self, script, shape, title):
        last = shape.format(n=9, title=title, body="").rstrip()
        lazy = f"{self.text(shape, 'It helps in week {}.')}\n{last}"
        server = script(says(up_to(lazy, "Avoid screens")), finishes(lazy))
        assert until_error(ask(server, strategy=Auto(prefill=False)), DivergedError)[0] == lazy

    def test_stands_if_a_fresh_answer_ends_so_too(self, script):
        whole, fresh = (f"1. Name: Tom\n2. Town: {t}\n3. Signature:" for t in ("Ely", "Rye"))
        server = script(says(up_to(whole, "Town: E")), *map(finishes, (whole, fresh) * 3))
        assert "".join(ask(server, strategy=Auto(prefill=False))) == whole

    @pytest.mark.parametrize(
        ("shape", "end"),
        [
            ("{n}. **{title}**", ""),
            ("{n}. {title}", "\n9. **Relax**"),
            (SHAPES[0], "\n\n**Sleep well**"),
            (SHAPES[0], "\n9. **Have fun!**"),
            (SHAPES[-1], "\n\n### Hours needed: 8"),
        ],
    )
    def test_line_that_only_looks_like_one_may_end_the_answer(self, script, shape, end):
        whole, fresh = self.text(shape, "It helps in week {}.") + end, TIPS.replace("Keep", "Have")
        server = script(says(up_to(whole, "Eat")), *map(finishes, (whole, fresh, whole, fresh)))
        assert "".join(ask(server, strategy=Auto(prefill=False))) == whole


def test_fence_around_the_repeat_is_not_paired_with_a_later_examples(script):
    code = FILTER.removeprefix("```python\n").removesuffix("\n```")
    example = f"{FILTER}\n\nUse it so:\n\n```python\ntotal(rows)\n```"
    server = script(says(up_to(code, "for row")), finishes(example), *[finishes(code)] * 2)
    assert "".join(ask(server, strategy=Auto(prefill=False))) == code


def test_markdown_fence_around_the_repeat_may_hold_a_bare_one(script):
    whole = f"{STORY}\n\n```\nls -la\n```\n\nThat lists them."
    server = script(says(up_to(STORY, "pulled their")), finishes(f"```markdown\n{whole}\n```"))
    assert "".join(ask(server, strategy=Auto(prefill=False))) == whole


class TestUnlikeAFreshAnswer:
    """Each ending is as large as the fresh answer, so only its kind of fault gives it away."""

    SEASONS = "Spring is mild and wet. Summer is hot and dry. Winter is cold and dark"
    CASES = {  # noqa: RUF012
        "plain lines for a table": (
            "Tabulate the prices.",
            "# Prices",
            "\nFruit and price\nPear costs 5\nPlum costs 2\nFig costs 7\nLime costs 9",
            f"\n{TABLE}",
        ),
        "data in other cells": (
            "Tabulate: Pear 5; Plum 2; Fig 7; Lime 9.",
            "# Prices",
            "\n| Fruit | Price |\n|---|---|\n| Pear 5 | 2 |\n| Plum 2 | 7 |\n| Fig 7 | 9 |\n"
            "| Lime 9 | 9 |",
            f"\n{TABLE}",
        ),
        "a miscopied word": (
            f"Copy this: {CHINESE}",
            up_to(CHINESE, "一个男孩"),
            CHINESE.partition("男孩")[2].replace("纸鹤", "纸船"),
            CHINESE.partition("男孩")[2],
        ),
        "an item too many": (
            "Give 8 tips.",
            up_to(TIPS, "6. Get"),
            TIPS.partition("6. Get")[2] + "\n9. Dream",
            TIPS.partition("6. Get")[2],
        ),
        "a rule for a table's dashes": (
            "Tabulate the prices.",
            "Fruit | Price\n---",
            "\nPear is 5\nPlum is 2\nFig is 7\nLime is 9",
            " | ---\nPear | 5\nPlum | 2\nFig | 7\nLime | 9",
        ),
        "a topic skipped": (
            "Describe a cat, a dog and a rabbit.",
            "A cat is small and",
            " quiet. It naps. A rabbit is shy.",
            " quiet. A dog is loud. A rabbit is shy.",
        ),
        "no name": (
            "Thank Anna on behalf of Tom.",
            "Dear Anna, thank you for the",
            " water. The roses are well. See you soon.",
            " water. The roses are well. Tom says hello.",
        ),
        "a letter with no name": (
            "Thank Anna. It is from Tom.",
            "Dear Anna,\nThanks for the",
            " water from you. The roses are well. See you soon.",
            " water from Tom. The roses are well. See you soon.",
        ),
        "a comma at the end": (
            "Name three seasons.",
            "Spring is mild",
            SEASONS.removeprefix("Spring is mild") + ",",
            SEASONS.removeprefix("Spring is mild") + ".",
        ),
    }

    def joined(self, serve, name, times, **options):
        question, old, wrong, right = self.CASES[name]
        texts = chain(repeat(old + wrong, times), repeat(old + right))
        answer = goes_on(old, texts, reworded(old + right))
        body = {"messages": [{"role": "user", "content": question}]}
        return "".join(ask(serve(answer), body, **options)).removeprefix(old)

    @pytest.mark.parametrize("name", CASES)
    def test_is_asked_for_again(self, serve, name):
        assert self.joined(serve, name, 2, strategy=Auto(prefill=False)) == self.CASES[name][3]

    @pytest.mark.parametrize("strategy", [Auto(prefill=False), Continuation()])
    @pytest.mark.parametrize("name", CASES)
    def test_stands_if_the_model_keeps_to_it(self, serve, name, strategy):
        assert self.joined(serve, name, 99, strategy=strategy) == self.CASES[name][2]

    @pytest.mark.parametrize(("sentences", "finish"), [(9, "length"), (60, "stop")])
    def test_text_that_runs_on_is_asked_for_again(self, script, sentences, finish):
        more = "".join(f" Gull number {n} follows it." for n in range(sentences))
        fresh, ramble = finishes(OTHER + LATER), finishes(WHOLE + more, finish)
        reply = ask(
            script(says(START), finishes(TAIL + "."), fresh, ramble, fresh, finishes(WHOLE))
        )
        assert ("".join(reply), reply.finish_reason) == (WHOLE, "stop")

    def test_limit_that_a_fresh_answer_meets_too_is_an_end(self, script):
        answers = finishes(OTHER + LATER, "length"), finishes(WHOLE, "length")
        reply = ask(script(says(START), finishes(TAIL + "."), *answers))
        assert ("".join(reply), reply.finish_reason) == (WHOLE, "length")

    @pytest.mark.parametrize("is_usual", [False, True])
    def test_repeat_is_excused_by_two_fresh_answers_and_not_by_one(self, script, is_usual):
        stuck, whole = f"{TIPS}\n9. Keep the room cool", f"{TIPS}\n9. Dream"
        second = reworded(stuck if is_usual else whole)
        answers = finishes(stuck), reworded(stuck), finishes(stuck), second, finishes(whole)
        reply = ask(script(says(up_to(TIPS, "7. Eat")), *answers))
        assert "".join(reply) == (stuck if is_usual else whole)


class TestSampleThatBeginsWithTheText:
    QUESTION = "tabulate: pear 5; plum 2; fig 7; lime 9."
    FIT = {  # noqa: RUF012
        "fence to close": (
            f"```\n{up_to(TABLE, 'Plum')}",
            TABLE,
            " | 2 |\n| Fig | 7 |\n| Lime | 9 |\n```",
        ),
        "fence to drop": (
            up_to(TABLE, "Fig |"),
            f"```\n{TABLE}\n```".replace("Fig", "Fig  ").replace("---", ":-----"),
            " 7 |\n| Lime | 9 |",
        ),
        "rows that were given": ("# Prices\n", f"Here:\n{TABLE}", TABLE),
    }
    UNFIT = {  # noqa: RUF012
        "other names in code": (up_to(FILTER, "paid:"), FILTER.replace("result", "amount")),
        "other columns": (up_to(TABLE, "Fig |"), TABLE.replace("Price", "Stock")),
        "other steps": ("1. Unplug it\n2. Put on gloves\n", "1. Unscrew it\n2. Swap it\n3. Test"),
        "another order": ("1. Mercury\n2. Earth\n3", "1. Earth\n2. Mars\n3. Mercury"),
        "one item in common": ("# Soup\n- 1 onion\n", "# Tacos\n- 1 onion\n- Beef\n- Wraps"),
        "an opening that promises an order": ("From the cheapest up:\n", TABLE),
        "rows that were not given": ("# Prices\n", TABLE.replace("9", "8")),
        "prose": ("A cat is quiet.\n", "Cats nap. Dogs bark. Rabbits hop."),
        "many runs of dashes": (
            "Report\n" + "------  " * 12 + "\nAnna",
            "-" * 72 + "\nBen 45 Rome" * 20,
        ),
    }

    @pytest.mark.parametrize("name", FIT)
    def test_is_pieced_together_where_the_rest_belongs_to_both(self, name):
        old, fresh, rest = self.FIT[name]
        assert pieced_together(self.QUESTION, old, "", fresh) == old + rest

    @pytest.mark.parametrize("name", UNFIT)
    def test_copy_of_two_answers_that_differ_is_never_delivered(self, serve, name):
        old, fresh = self.UNFIT[name]

        def answer(exchange):
            if len(messages := exchange.request.json()["messages"]) > 1:
                return finishes(messages[-2]["content"])(exchange)
            return (finishes(fresh) if exchange.number else says(old))(exchange)

        body = {"messages": [{"role": "user", "content": self.QUESTION}]}
        reply = ask(serve(answer), body, strategy=Auto(prefill=False))
        assert until_error(reply, DivergedError)[0] == old

    @pytest.mark.parametrize("finish", ["stop", "length"])
    def test_recovers_a_model_that_only_copies_its_turn(self, serve, finish):
        old = "```\n" + up_to(TABLE, "| Plum")

        def answer(exchange):
            if len(messages := exchange.request.json()["messages"]) > 1:
                return finishes(messages[-2]["content"])(exchange)
            return (finishes(TABLE, finish) if exchange.number else says(old))(exchange)

        body = {"messages": [{"role": "user", "content": self.QUESTION}]}
        reply = ask(serve(answer), body, strategy=Auto(prefill=False))
        if finish == "stop":
            assert "".join(reply) == f"```\n{TABLE}\n```"
        else:  # An answer that was cut short is no sample of a whole one.
            assert until_error(reply, DivergedError)[0] == old


def test_row_may_be_as_ragged_as_those_before_the_seam(script):
    table = TABLE.replace("|---|---|", "|---|---|---|")
    server = script(says(up_to(table, "| Fig")), finishes(table), finishes(f"Oh.\n{TABLE}"))
    assert "".join(ask(server, strategy=Auto(prefill=False))) == table


def test_spaces_that_a_repeat_adds_to_its_last_line_make_no_blank_one():
    new = "| Pear | 5 |  \n| Plum | 2 |"
    assert new[seams.after_guide("| Pear | 5 |\n", new, "stopped") :] == "| Plum | 2 |"


def test_conversation_is_parsed_once_for_a_step(script, monkeypatch):
    parsed, parse, regenerate, counts = [], Request.json, Auto.regenerate, []

    def counted(self, draft):
        parsed.clear()
        step = regenerate(self, draft)
        counts.append(len(parsed))
        return step

    monkeypatch.setattr(Request, "json", lambda self: parsed.append(1) or parse(self))
    monkeypatch.setattr(Auto, "regenerate", counted)
    server = script(says(START), *[finishes("No.")] * 6, finishes(WHOLE))
    assert ("".join(ask(server, strategy=Auto(prefill=False))), counts) == (WHOLE, [1] * 7)


SECTIONS = {
    "two tables": "Sales.\n\nNorth\n\n{0}\n| May | 120 |\n\nSouth\n\n{0}\n| May | 80 |".format(
        "| Month | Revenue |\n|---|---|"
    ),
    "two lists": "Both do.\n\n## Postgres\n{0}\n- Rich types\n\n## SQLite\n{0}\n- Small".format(
        "**Its advantages:**\n- Free and open source"
    ),
    "two programs": "Blocking:\n{0}r = get(url)\n```\nAsync:\n{0}r = await get(url)\n```".format(
        "```python\nfrom client import get, url\n"
    ),
    "a quiz": "Answer these.\n\nIs Mars red?\n- True\n- False\n\nIs Venus cold?\n- True\n- False",
    "odd rows": "| Name | Type |\n|---|---|\n| limit | `int | None` |\n| **Rare** |\n*By keyword.*",
    "a countdown": "The best, from last to first:\n\n3. Figs\n2. Limes\n1. Pears",
}


@pytest.mark.parametrize("name", SECTIONS)
def test_usual_layout_is_joined_though_no_fresh_answer_has_it(script, name):
    whole = f"{SECTIONS[name]}\n\n{LATER.strip()}"
    later = [finishes(OTHER + LATER), finishes(whole)]
    server = script(says(whole[:26]), finishes(whole), *later * 4)
    assert "".join(ask(server, strategy=Auto(prefill=False))) == whole


def test_block_that_is_begun_again_under_a_new_label_is_a_repeat(script):
    whole = f"This is how to deploy it:\n{STEPS}"
    old = up_to(whole, "to the registry")
    server = script(says(old), finishes(f"{old}\nIn full:\n{STEPS}"), *[finishes(whole)] * 2)
    assert "".join(ask(server, strategy=Auto(prefill=False))) == whole


def test_letter_may_go_on_below_its_signature(script):
    whole = f"{LETTER}\nP.S. The key is under the mat."
    server = script(says(up_to(LETTER, "are well.")), finishes(whole), *[reworded(LETTER)] * 7)
    assert "".join(ask(server, strategy=Auto(prefill=False))) == whole


def test_row_that_is_half_written_is_not_taken_for_a_short_one(script):
    table = "| Name | Use | Size |\n|---|---|---|" + "".join(
        f"\n| Tool {n} | It cuts {n} ways. It is sharp on side {n}. | {n} |" for n in range(9)
    )
    reply = ask(script(says(up_to(table, "1 ways")), finishes(table)))
    assert ("".join(reply), ways(reply)) == (table, [PROMPT])


def test_trail_that_is_copied_further_on_fails_the_step(script):
    dotted = finishes(f"{START}{REST}...")
    assert "".join(ask(script(says(START), finishes("No."), dotted, finishes(WHOLE)))) == WHOLE


@pytest.mark.parametrize(
    ("whole", "words"),
    [
        (f"Sing:\nRow the boat ashore\nThe river is deep\nRow the boat ashore\n{LATER}", "is deep"),
        (f'The captain turned and said:"Hold on. It is rough."{LATER}', "and said:"),
        (f'"The sea is calm,\nand the night is long" she sang.{LATER}', "is long"),
        ('```\ndef f(row, key):\n    """Find it.\n\n    Or not.\n    """\n```', '    ""'),
        (
            "```\nif not a:\n    return nothing\nif not b:\n    return nothing\nreturn a\n```",
            "not b:",
        ),
        (f"She looked at the dark water and waited... Nothing came.{LATER}", "and waited"),
        ("She looked at the dark water for an hour, and waited...", "and waited"),
        (f'For the drain you will need a pipe of 12" or more.{LATER}', "of 12"),
        (f"Look at the finish reason. It says if the response was cut off.{LATER}", "It says"),
        (f"The best, from last to first:\n3. Figs\n2. Limes\n1. Pears\n{LATER}", "2. Li"),
    ],
    ids=[
        *("refrain", "quotation", "closing mark", "docstring", "line of code"),
        *("ellipsis", "last ellipsis", "inches", "of a cut", "countdown"),
    ],
)
def test_text_that_only_looks_wrong_is_joined(serve, whole, words):
    reply = ask(model(serve, whole, up_to(whole, words), "", 0), strategy=Auto(prefill=False))
    assert "".join(reply) == whole


FENCES = {
    "in a list": "1. ```bash\n   make all\n   ```",
    "after a colon": "Run `make`: ```bash\nmake all\n```",
    "closed after the code": "```python\nprint(1)```",
    "quoted": "> ```\n> make all\n> ```",
    "tildes": "~~~ python\nprint(1)\n~~~",
    "around a traceback": "```\n  x = ab / c\n      ~~~^~~\nZeroDivisionError\n```",
    "around a compiler's mark": "```\nlet x = foo;\n        ~~~\n```",
    "around a shorter one": "````\n```python\n````",
    "around one as long": "```markdown\n```python\nprint(1)\n```\n```",
    "around a comment on one": "```python\n# Strip the last ```\nprint(1)\n```",
}


@pytest.mark.parametrize("block", [*FENCES.values(), "Usage\n~~~~~"], ids=[*FENCES, "none"])
def test_fence_that_is_closed_is_seen_to_be(script, block):
    rest = f"{REST}\n{block}\nThat is all."
    assert "".join(ask(script(says(START), finishes(TAIL + rest)))) == START + rest


@pytest.mark.parametrize("name", FENCES)
def test_fence_that_is_left_open_is_seen_to_be(script, name):
    rest = f"{REST}\n{FENCES[name].rstrip('`~')}"
    reply = ask(script(says(START), finishes(TAIL + rest)))
    assert "fence" in str(until_error(reply, DivergedError)[1])


def test_opening_that_came_twice_before_the_cut_is_no_second_start(script):
    old = f"from django.contrib.auth import login\nfrom django.contrib.auth import logout\n{START}"
    assert "".join(ask(script(says(old), finishes(TAIL + REST)))) == old + REST


def test_second_start_between_two_cuts_is_one(script):
    again = f"{REST}\nIn full:\n{WHOLE} Here is what to do next, in order."
    last = finishes(f"{seams.anchor(START + again)}\n{STEPS}")
    server = script(says(START), says(TAIL + again), last)
    _, error = until_error(ask(server, strategy=Auto(prefill=False)), DivergedError)
    assert "began the answer again" in str(error)


def test_only_the_first_parts_after_a_seam_are_held(serve):
    def answer(exchange):
        stream(chunks(TAIL + REST + " Then" if exchange.number else START))(exchange)

    reply = ask(serve(answer), strategy=Auto(prefill=False))
    for _ in reply:
        if len(reply.text) > len(START):
            break
    assert len(reply.recoveries) == 1
    reply.close()


def test_model_that_obeys_in_ever_new_words_is_not_refused():
    records = [record for shape in obedient.SHAPES for record in obedient.cuts(shape, 0, every=5)]
    verdicts = [record["verdict"] for record in records]
    assert "wrong" not in verdicts
    assert verdicts.count("pass") >= obedient.LEAST_PASSED * len(verdicts)


@pytest.mark.parametrize(
    ("last", "asked"),
    [
        ({"role": "user", "content": [{"type": "image_url"}, {"text": "Why?"}]}, " Why?"),
        ({"role": "tool", "content": "Sunny", "tool_call_id": "1"}, ""),
        ({"role": "user", "content": "Long. " * 500}, ""),
    ],
)
def test_only_a_short_text_of_the_users_is_asked_again(script, last, asked):
    server = script(says(START), finishes("No."), finishes(WHOLE))
    assert "".join(ask(server, {"messages": [last]})) == WHOLE
    assert bodies(server)[2]["messages"][-1]["content"] == "Again, in full." + asked


class TestSignedBody:
    SIGNED = {"Authorization": "AWS4-HMAC-SHA256 Credential=dummy, Signature=0"}  # noqa: RUF012

    @pytest.mark.parametrize("strategy", [Auto(), Auto(prefill=True), Auto(seed=True)])
    def test_only_the_same_body_is_sent_again(self, script, strategy):
        server = script(says(START, LLAMA), finishes(WHOLE))
        reply = ask(server, headers=self.SIGNED, strategy=strategy)
        assert ("".join(reply), ways(reply), server.probes) == (WHOLE, ["Restart"], [])
        assert bodies(server)[0] == bodies(server)[1] and "seed" not in bodies(server)[0]

    def test_other_words_are_an_error_that_names_the_ways_out(self, script):
        reply = ask(script(says(START), finishes(OTHER)), headers=self.SIGNED)
        text, error = until_error(reply, DivergedError)
        assert (text, "API key" in str(error), "boto3" in str(error)) == (START, True, True)


@pytest.mark.parametrize("letters", [1, 2])
@pytest.mark.parametrize("prefill", [True, False])
def test_pieces_of_a_letter_or_two_are_not_counted_as_tokens(serve, letters, prefill):
    words = " ".join(f"word{n}" for n in range(40))
    old = up_to(words, "word19")
    pieces = [{"content": old[at : at + letters]} for at in range(0, len(old), letters)]
    with FakeModel(words, diverge=False) as fake:
        server = serve(lambda x: fake._answer(x) if x.number else says(after=pieces)(x))
        reply = ask(server, {"max_tokens": 50}, strategy=Auto(prefill=prefill))
        assert ("".join(reply), reply.finish_reason) == (words, "stop")
