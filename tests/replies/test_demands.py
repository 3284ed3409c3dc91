"""Faults in a joined answer that the question or two fresh answers put beyond doubt."""

import pytest

from resumable import Auto, Continuation, DivergedError
from resumable.strategies._demands import unmet
from tests.replies.support import LATER, ask, finishes, reworded, says, until_error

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
    "an item of its own": (
        "Name some animals.",
        "1. Cow\n2. Pig\n3. Dog\n4.",
        " Cat\n5. Pig",
        " Cat\n5. Pigeon",
    ),
}


def asking(question):
    return {"messages": [{"role": "user", "content": question}]}


def read(serve, name, times, strategy, *, is_usual=False):
    """The model goes wrong so many times. If that is usual, its fresh answers do so too."""
    question, old, wrong, right = CASES[name]
    orders = []

    def answer(exchange):
        if len(messages := exchange.request.json()["messages"]) == 1:
            fresh = reworded(old + (wrong if is_usual else right))
            return (fresh if exchange.number else says(old))(exchange)
        orders.append(messages)
        return finishes(old + (wrong if len(orders) <= times else right))(exchange)

    return ask(serve(answer), asking(question), strategy=strategy)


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


def test_labels_may_recur_where_the_fresh_answers_have_them_in_another_layout(serve):
    whole = "1. Positive\n2. Negative\n3. Positive"
    fresh = "1. Good: positive\n2. Bad: negative\n3. Fine: positive"
    server = serve(lambda x: [says(whole[:23]), finishes(whole), finishes(fresh)][x.number](x))
    assert "".join(ask(server, asking("Label these."))) == whole


@pytest.mark.parametrize(
    ("question", "text", "lack"),
    [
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


def test_limit_that_a_fresh_answer_does_not_meet_is_tried_again(script):
    old, whole = "Spring is mild and wet. Summer", f"Spring is mild and wet. Summer is hot.{LATER}"
    answers = finishes(old + "."), reworded(whole), finishes(whole + " And", "length")
    reply = ask(script(says(old), *answers, reworded(whole), finishes(whole)))
    assert ("".join(reply), reply.finish_reason) == (whole, "stop")


@pytest.mark.parametrize("mark", ["*", "{}."])
def test_fresh_answer_with_the_same_words_vouches_in_any_layout(script, mark):
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
    whole = ", ".join(days)
    fresh = "\n".join(f"{mark.format(n)} {day}" for n, day in enumerate(days, 1))
    assert "".join(ask(script(says(whole[:36]), finishes(whole), finishes(fresh)))) == whole
