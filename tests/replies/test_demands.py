"""Faults in a joined answer that the question or two fresh answers put beyond doubt."""

from itertools import chain, cycle, repeat

import pytest

from resumable import Auto, Continuation, DivergedError
from resumable.strategies import seams
from resumable.strategies._demands import unmet
from tests.replies.support import LATER, ask, finishes, goes_on, reworded, says, until_error

TABLE = "| Fruit | Price |\n|---|---|\n| Pear | 5 |\n| Plum | 2 |\n| Fig | 7 |"
LINES = "Fruit and price\nPear costs 5\nPlum costs 2\nFig costs 7\nThat is all"
DEMO = "".join(f"\nprint(add({n}, {n}))  # It prints {2 * n}." for n in range(5))
STRATEGIES = [Auto(prefill=False), Continuation()]
CASES = {
    "a table": ("Put the prices in a Markdown table.", "# Prices", f"\n{LINES}", f"\n{TABLE}"),
    "a table, long after the seam": (
        "Put the prices in a Markdown table.",
        "# Prices",
        f"\n{LATER}",
        f"\n{LATER}\n\n{TABLE}",
    ),
    "a signature": (
        "Thank Anna. Sign it Tom.",
        "Dear Anna, thank you for the",
        " water. The roses are well. See you soon.",
        " water. The roses are well. Love from Tom.",
    ),
    "a signature, long after the seam": (
        "Thank Anna. Sign it Tom.",
        "Dear Anna,\n\nThank you for the",
        f" water.{LATER}",
        f" water.{LATER}\n\nYours,\nTom",
    ),
    "a function": (
        "Write add(a, b) and halve(a).",
        "```python\ndef add(a, b):\n    return a",
        f" + b\n{DEMO}\n```",
        f" + b\n\ndef halve(a):\n    return a / 2\n{DEMO}\n```",
    ),
}


def asking(question):
    return {"messages": [{"role": "user", "content": question}]}


def read(serve, name, times, strategy, *, is_usual=False):
    """The model goes wrong so many times. If that is usual, its fresh answers do so too."""
    question, old, wrong, right = CASES[name]
    texts = chain(repeat(old + wrong, times), repeat(old + right))
    server = serve(goes_on(old, texts, reworded(old + (wrong if is_usual else right))))
    return ask(server, asking(question), strategy=strategy)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("name", CASES)
class TestTextThatLacks:
    def test_is_asked_for_again(self, serve, name, strategy):
        _, old, _, right = CASES[name]
        assert "".join(read(serve, name, 1, strategy)) == old + right

    def test_never_stands(self, serve, name, strategy):
        assert until_error(read(serve, name, 99, strategy), DivergedError)[0] == CASES[name][1]

    def test_stands_if_the_fresh_answers_lack_it_too(self, serve, name, strategy):
        _, old, wrong, _ = CASES[name]
        assert "".join(read(serve, name, 99, strategy, is_usual=True)) == old + wrong


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("is_usual", [False, True])
def test_fresh_answer_that_begins_with_the_text_is_held_to_it_too(serve, name, is_usual):
    question, old, wrong, right = CASES[name]
    second = old + (wrong if is_usual else right)
    fresh = iter([says(old), finishes(old + wrong), finishes(second)])

    def answer(exchange):
        is_fresh = len(exchange.request.json()["messages"]) == 1
        return (next(fresh) if is_fresh else finishes("No."))(exchange)

    assert "".join(ask(serve(answer), asking(question), strategy=Auto(prefill=False))) == second


def test_fresh_answer_with_no_table_vouches_for_none(script):
    old = TABLE.partition(" | 5")[0]
    garbled, fresh = (
        old + " 5 | 2 |\n| Plum 2 | 7 |\n| Fig 7 | 5 |",
        "Pear is 5, plum is 2, fig is 7.",
    )
    answers = map(finishes, (garbled, fresh, TABLE, f"# Prices\n{TABLE}"))
    assert "".join(ask(script(says(old), *answers), asking("A Markdown table, please."))) == TABLE


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_longer_text_that_lacks_the_table_does_not_outweigh_one_that_has_it(script, strategy):
    answers = [f"# Prices\n{LATER * 2}", *[f"Prices:\n{TABLE}", f"# Prices\n{TABLE}"] * 2]
    server = script(says("# Prices"), *map(finishes, answers))
    reply = ask(server, asking("A Markdown table, please."), strategy=strategy)
    assert "".join(reply) == f"# Prices\n{TABLE}"


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("times", [1, 99])
def test_demand_that_one_fresh_answer_meets_is_only_asked_for_again(serve, times, strategy):
    question, old, wrong, right = CASES["a signature"]
    fresh, orders = iter([says(old), reworded(old + wrong), reworded(old + right)]), []

    def answer(exchange):
        if len(exchange.request.json()["messages"]) == 1:
            return next(fresh)(exchange)
        orders.append(exchange)
        return finishes(old + (wrong if len(orders) <= times else right))(exchange)

    text = "".join(ask(serve(answer), asking(question), strategy=strategy))
    assert text == old + (right if times == 1 else wrong)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("is_signed", [True, False])
def test_text_that_is_cut_while_held_for_a_demand_is_kept_and_still_held_to_it(
    serve, strategy, is_signed
):
    question, old, wrong, right = CASES["a signature, long after the seam"]
    held = old + wrong
    later = goes_on(old, repeat(old + right if is_signed else held), reworded(old + right))
    server = serve(lambda exchange: (says(held) if exchange.number == 1 else later)(exchange))
    reply = ask(server, asking(question), strategy=strategy)
    if is_signed:
        assert "".join(reply) == old + right
    else:
        assert until_error(reply, DivergedError)[0] == held


def test_continuation_gives_up_before_the_callers_cap(serve):
    question, old, wrong, right = CASES["a signature"]
    server = serve(goes_on(old, repeat(old + wrong), reworded(old + right)))
    reply = ask(server, asking(question), strategy=Continuation(), max_generations=50)
    assert (until_error(reply, DivergedError)[0], len(server.requests)) == (old, 7)


class TestItemThatComesTwice:
    OLD = "1. Cow\n2. Pig\n3. Dog\n4. Cat\n5."
    FRESH = "1. Hen\n2. Cow\n3. Pig\n4. Cat\n5. Duck"

    def read(self, serve, lasts, fresh=FRESH, old=OLD):
        server = serve(goes_on(old, cycle(old + last for last in lasts), finishes(fresh)))
        return ask(server, asking("Name some animals."), strategy=Auto(prefill=False))

    def test_is_refused_if_it_is_another_each_time(self, serve):
        reply = self.read(serve, [" Cow", " Pig", " Dog", " Cat"])
        assert until_error(reply, DivergedError)[0] == self.OLD

    def test_stands_if_the_model_keeps_to_it(self, serve):
        assert "".join(self.read(serve, [" Pig"])) == f"{self.OLD} Pig"

    def test_stands_if_both_were_delivered(self, serve):
        old = f"{self.OLD} Pig"
        assert "".join(self.read(serve, ["\n6. Hen"], old=old)) == f"{old}\n6. Hen"

    @pytest.mark.parametrize("last", ["Guinea pig", "Duck, which is no pig"])
    def test_is_not_excused_by_a_word_that_recurs(self, serve, last):
        reply = self.read(serve, [" Pig", " Hen"], self.FRESH.replace("Duck", last))
        assert "".join(reply) == f"{self.OLD} Hen"

    def test_is_excused_by_a_label_that_recurs_in_another_layout(self, serve):
        fresh = "1. Moo: cow\n2. Oink: pig\n3. Woof: dog\n4. Purr: cat\n5. Grunt: **pig**"
        assert "".join(self.read(serve, [" Pig", " Hen"], fresh)) == f"{self.OLD} Pig"

    def test_is_doubted_in_a_fresh_answer_that_begins_with_the_text(self, script):
        answers = (finishes(self.OLD + last) for last in ("..", " Pig", " Hen"))
        assert "".join(ask(script(says(self.OLD), *answers))) == f"{self.OLD} Hen"


@pytest.mark.parametrize(
    ("question", "text", "lack"),
    [
        ("How do I escape a pipe in a Markdown table?", "With a backslash.", ""),
        ("List prices. Don't use a Markdown table.", "Pear 5", ""),
        ("Do not explain. Make a Markdown table.", "Pear 5", "a table"),
        ("Convert this Markdown table to CSV.", "Pear,5", ""),
        ("Write code that parses a Markdown table.", "def parse(): ...", ""),
        ("What does a colon do in a Markdown table?", "It aligns.", ""),
        ("Can I merge cells in a Markdown table?", "No.", ""),
        ("Can you put it in a Markdown table?", "Pear 5", "a table"),
        ("List what I need in a Markdown table.", "Pears", "a table"),
        ("What is a Markdown table?", "Rows of cells.", ""),
        ("Ask Dana to sign off Marketing's budget.", "Please approve it.", ""),
        ("Thank her. Sign it Tom.", "See you tomorrow.", "the name Tom"),
        ("Thank her in Chinese. Sign it Tom.", "谢谢。Tom敬上", ""),
        ("Explain signed URLs.", "A URL carries a token.", ""),
        ("Write largest(xs) with no sorted().", "def largest(xs): ...", ""),
        ("Write span(xs) using `min()` and `max()`.", "def span(xs): ...", ""),
        ("Write `up(n)`, `left(n)`, and `down(n)`.", "def up(n): ...", "left()"),
        ("Give it as a markdown-table.", "Pear 5", "a table"),
        ("A table in Markdown, please.", "Pear 5", "a table"),
        ("What is a hash table?", "It maps keys.", ""),
        ('Write a card, signed "Renée".', "Get well!", "the name Renée"),
        ("Write a card and sign off as Tom.", "Get well! TOM", ""),
        ("How do I sign in with Google?", "Click the button.", ""),
        ("Who designed Unix?", "Two people.", ""),
        ("Write up() and down() in Go.", "func up() {}", "down()"),
        ("Write up() and down() in JS.", "function up() {}\nconst down = () => {}", ""),
        ("Is len(x) faster than sum(x)?", "Yes, len(x) is.", ""),
        ("Mend this: def f1(x): return eval(x)", "def f1(x): return int(x)", ""),
        ("Write area(r), with math.pow(r, 2).", "def area(r): return PI * r * r", ""),
    ],
)
def test_what_a_question_demands(question, text, lack):
    assert unmet(question, text) == lack


def test_loop_into_the_token_limit_is_asked_for_again(script):
    old = "| Fruit | Price |"
    looping = finishes(old + " Price |" * 60, "length")
    reply = ask(script(says(old), looping, finishes(TABLE)))
    assert ("".join(reply), reply.finish_reason) == (TABLE, "stop")


def test_text_that_is_held_up_to_the_limit_is_not_taken_for_a_repeat(script):
    old = "Dear Anna,\n\nThank you for all that you did while I was in the"
    server = script(says(old), finishes(f"{seams.anchor(old)} north.{LATER} And", "length"))
    reply = ask(server, asking("Thank Anna. Sign it Tom.") | {"max_tokens": 99})
    assert ("".join(reply), reply.finish_reason) == (f"{old} north.{LATER} And", "length")
    assert len(server.requests) == 2


@pytest.mark.parametrize("mark", ["*", "{}."])
def test_fresh_answer_with_the_same_words_vouches_in_any_layout(script, mark):
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
    whole = ", ".join(days)
    fresh = "\n".join(f"{mark.format(n)} {day}" for n, day in enumerate(days, 1))
    assert "".join(ask(script(says(whole[:36]), finishes(whole), finishes(fresh)))) == whole


def test_same_words_without_their_closing_marks_are_not_the_whole(script):
    whole, fresh = (
        '{"name": "Ada", "langs": ["en", "fr", "de"]}',
        '{\n "name": "Ada",\n "langs": [\n',
    )
    fresh += '  "en",\n  "fr",\n  "de"\n ]\n}'
    answers = map(finishes, (whole[:-2], fresh, whole))
    assert "".join(ask(script(says(whole[:30]), *answers), strategy=Auto(prefill=False))) == whole


def test_long_run_that_a_fresh_answer_has_too_is_no_loop(script):
    whole = "Here is the array of zeros: [" + "0, " * 400 + "0]"
    server = script(says(whole[:23]), finishes(whole), reworded(whole), finishes(whole))
    assert "".join(ask(server, strategy=Auto(prefill=False))) == whole
