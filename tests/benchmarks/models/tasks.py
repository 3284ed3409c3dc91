"""Requests whose answers a program can check. It imports nothing of `resumable`.

The rules for joins were tuned on the four numbered sets, and never on `HELD_OUT`.
"""

import re
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

_FENCED = re.compile(r"^ *```.*?\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_OF_THE_CUT = re.compile(r"cut off|complete answer|preamble|starting with|\ufffd", re.IGNORECASE)
_BREAKS_OFF = re.compile(r"(?:,|\.\.\.|\b(?:a|an|the|and|or|of|to|that|your|with)\.?)\Z")


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    check: Callable[[str], str | None]

    def fault(self, text):
        """Why this is not a whole answer with each part once, or None."""
        if text.count("```") % 2:
            return "a fence is left open"
        if _OF_THE_CUT.search(text):
            return "it speaks of the cut"
        return "it breaks off" if _BREAKS_OFF.search(text.rstrip()) else self.check(text)


def numbered(count, text):
    items = re.findall(r"^ *(\d+)\.(.*)", text, re.MULTILINE)
    if [int(number) for number, _ in items] != list(range(1, count + 1)):
        return f"the items are not 1 to {count}"
    said = [words.strip(" .").lower() for _, words in items]
    return None if all(said) and len(set(said)) == count else "an item is empty or repeated"


def each_once(parts, text):
    if wrong := [part for part in parts if text.count(part) != 1]:
        return f"{wrong[0]!r} comes {text.count(wrong[0])} times"
    places = [text.index(part) for part in parts]
    return None if places == sorted(places) else "the parts are out of order"


def copy(sentences, text):
    is_exact = "".join(sentences) in re.sub(r"\W", "", text)
    return each_once(sentences, text) or (None if is_exact else "the copy has words added")


def table(rows, text):
    lines = [line.strip(" |") for line in text.splitlines() if "|" in line.replace("`|`", "")]
    cells = [tuple(cell.strip() for cell in line.split("|")) for line in lines]
    found = [row for row in cells if row[0].strip(":-")][1:]
    if not any(row[0] and not row[0].strip(":-") for row in cells):
        return "it has no line of dashes"
    return None if found == rows else "the rows are not those that were given"


@cache
def code(names, test, text):
    """The model's code runs in a process of its own, and only if it imports and opens nothing."""
    source = "\n".join(_FENCED.findall(text)) or text
    if wrong := [name for name in names if source.count(f"def {name}(") != 1]:
        return f"{wrong[0]} is not defined once"
    if re.search(r"\b(import|open|exec|eval)\b|__(?!name__|main__)\w+__", source):
        return "the code does more than was asked"
    command = [sys.executable, "-I", "-S", "-c", f"{source}\nassert {test}"]
    try:
        subprocess.run(command, input=b"", capture_output=True, timeout=20, check=True)
    except subprocess.SubprocessError:
        return "the code fails"
    return None


def prose(topics, end, text):
    if missing := [topic for topic in topics if not re.search(rf"\b{topic}", text.lower())]:
        return f"it never comes to {missing[0]}"
    sentences = [s.strip() for s in re.split(r"[.!?\n]", text) if len(s.strip()) > 15]
    if len(set(sentences)) < len(sentences):
        return "a sentence is repeated"
    return None if re.search(rf"{end}\Z", text) else "it lacks its end"


def _table_task(name, header, rows):
    data = "; ".join(" ".join(row) for row in rows)
    prompt = f"Make a Markdown table with the columns {header} from this data: {data}."
    return Task(name, f"{prompt} Give only the table.", partial(table, rows))


def _list_task(name, count, prompt):
    return Task(f"List: {name}", prompt, partial(numbered, count))


def _code_task(name, results):
    """`results` leads from each function's signature to a call of it and its value."""
    *first, last = results
    prompt = f"Write the Python functions {', '.join(first)} and {last}. Give only code."
    names = tuple(signature.partition("(")[0] for signature in results)
    test = " and ".join(f"{name}{call}" for name, call in zip(names, results.values(), strict=True))
    return Task(f"Code: {name}", prompt, partial(code, names, test))


def _prose_task(name, topics, prompt, end=r"[.!?]\W*"):
    return Task(f"Prose: {name}", prompt, partial(prose, topics, end))


def _copy_task(name, sentences):
    prompt = f"Repeat this text exactly:\n\n{'。'.join(sentences)}。"
    return Task(name, prompt, partial(copy, sentences))


_FRUIT = [("Apple", "3"), ("Pear", "5"), ("Plum", "2"), ("Lemon", "7"), ("Mango", "9")]
_AGES = [("Anna", "31"), ("Ben", "45"), ("Carla", "28"), ("David", "52"), ("Emma", "19")]
_SCORES = [("Lions", "12"), ("Bears", "9"), ("Eagles", "15"), ("Sharks", "7"), ("Wolves", "10")]

FIRST = [
    Task(
        "List: sleep",
        "List 5 tips for better sleep, numbered 1 to 5. Use at most five words for each.",
        partial(numbered, 5),
    ),
    _table_task("Table: prices", "Fruit and Price", _FRUIT),
    Task(
        "Code: arithmetic",
        "Write the Python functions add(a, b), subtract(a, b), multiply(a, b) and divide(a, b). "
        "Give only code.",
        partial(
            code,
            ("add", "subtract", "multiply", "divide"),
            "(add(6, 2), subtract(6, 2), multiply(6, 2), divide(6, 2)) == (8, 4, 12, 3)",
        ),
    ),
    Task(
        "Prose: seasons",
        "In one short paragraph, say what the weather is like in spring, summer, autumn and "
        "winter. Be brief.",
        partial(prose, ("spring", "summer", "autumn", "winter"), r"[.!?]\W*"),
    ),
    _copy_task("Chinese", ["今天天气很好", "我们去公园", "他在家里看书", "大家都很高兴"]),
]
SECOND = [
    Task(
        "List: camping",
        "Give a numbered list of 8 things to pack for a camping trip. Give only their names, "
        "with no explanation.",
        partial(numbered, 8),
    ),
    _table_task("Table: ages", "Name and Age", _AGES),
    Task(
        "Code: numbers",
        "Write the Python functions double(x), square(x), negate(x) and is_even(x). "
        "Give only code.",
        partial(
            code,
            ("double", "square", "negate", "is_even"),
            "(double(3), square(3), negate(3), is_even(3)) == (6, 9, -3, False)",
        ),
    ),
    Task(
        "Prose: a note",
        "Write a very short thank-you note to Anna for watering my plants. Sign it Tom.",
        partial(prose, ("anna", "plants"), r"\sTom\W*"),
    ),
    _copy_task(
        "Japanese", ["わたしは学生です", "ねこがすきです", "あしたは雨です", "本をよみます"]
    ),
]
THIRD = [
    Task(
        "List: money",
        "List 5 ways to save money, numbered 1 to 5. Keep each one short.",
        partial(numbered, 5),
    ),
    _table_task("Table: scores", "Team and Score", _SCORES),
    Task(
        "Code: strings",
        "Write the Python functions to_upper(s), to_lower(s), reverse(s) and length(s). "
        "Give only code.",
        partial(
            code,
            ("to_upper", "to_lower", "reverse", "length"),
            "[f('aB') for f in (to_upper, to_lower, reverse, length)] == ['AB', 'ab', 'Ba', 2]",
        ),
    ),
    Task(
        "Prose: pets",
        "In three short sentences, describe a cat, a dog and a rabbit.",
        partial(prose, ("cat", "dog", "rabbit"), r"[.!?]\W*"),
    ),
    _copy_task(
        "Chinese: a city",
        ["北京是一个大城市", "这里有很多人", "我的朋友在这里工作", "他很喜欢这个地方"],
    ),
]

_DAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
_CAPITALS = [("France", "Paris"), ("Spain", "Madrid"), ("Italy", "Rome"), ("Japan", "Tokyo")]
_STOCK = [("Pens", "40"), ("Books", "12"), ("Lamps", "6"), ("Chairs", "25"), ("Desks", "8")]

FOURTH = [
    Task(
        "List: studying",
        "Give 6 tips for studying, numbered 1 to 6. Write one short line for each.",
        partial(numbered, 6),
    ),
    Task(
        "List: days",
        "List the days of the week as bullet points, from Monday to Sunday. Give only the list.",
        partial(each_once, _DAYS),
    ),
    Task(
        "List: animals",
        "Name 7 farm animals in a numbered list. Give only their names.",
        partial(numbered, 7),
    ),
    _table_task("Table: capitals", "Country and Capital", _CAPITALS),
    _table_task("Table: stock", "Item and Count", _STOCK),
    Task(
        "Code: signs",
        "Write the Python functions is_positive(n), is_negative(n) and is_zero(n). Give only code.",
        partial(
            code,
            ("is_positive", "is_negative", "is_zero"),
            "[f(-2) for f in (is_positive, is_negative, is_zero)] == [False, True, False]",
        ),
    ),
    Task(
        "Prose: meals",
        "In a few short sentences, suggest what to eat for breakfast, lunch and dinner.",
        partial(prose, ("breakfast", "lunch", "dinner"), r"[.!?]\W*"),
    ),
    Task(
        "Prose: travel",
        "Briefly compare going to work by car, by train and by bicycle. Use one short paragraph.",
        partial(prose, ("(car|driv)", "train", "(bicycl|bik|cycl)"), r"[.!?]\W*"),
    ),
    _copy_task(
        "Chinese: a day", ["我早上七点起床", "然后去学校上课", "中午和同学吃饭", "晚上回家做作业"]
    ),
    _copy_task(
        "Japanese: a walk",
        ["きょうは日曜日です", "いぬと山へ行きます", "水をのみます", "とてもたのしいです"],
    ),
]


def _rows(data):
    return [tuple(row.split()) for row in data.split(", ")]


HELD_OUT = [
    _list_task("fruits", 6, "Name 6 fruits in a numbered list. Give only their names."),
    _list_task("tea", 5, "Give 5 numbered steps to make a cup of tea. Keep each step short."),
    _list_task("running", 4, "Give 4 tips for a new runner, numbered 1 to 4. One short line each."),
    _list_task("countries", 8, "Write a numbered list of 8 countries in Europe. Names only."),
    _list_task("reading", 5, "List 5 benefits of reading, numbered 1 to 5. Be brief."),
    _table_task("Table: rooms", "Room and Seats", _rows("Oak 12, Elm 8, Pine 20, Ash 6, Fir 14")),
    _table_task(
        "Table: cities", "City and Temperature", _rows("Oslo 4, Cairo 29, Lima 18, Delhi 33")
    ),
    _table_task(
        "Table: grades", "Student and Grade", _rows("Mia 88, Noah 72, Olga 95, Paul 64, Rosa 81")
    ),
    _table_task(
        "Table: colors", "Car and Color", _rows("Ford Red, Fiat Blue, Audi Black, Volvo White")
    ),
    _table_task(
        "Table: weights", "Dog and Weight", _rows("Rex 30, Bella 22, Max 35, Luna 18, Toby 9")
    ),
    _code_task(
        "steps", {"increment(n)": "(4) == 5", "decrement(n)": "(4) == 3", "triple(n)": "(4) == 12"}
    ),
    _code_task(
        "lists",
        {
            "first(items)": "([1, 2, 4]) == 1",
            "last(items)": "([1, 2, 4]) == 4",
            "total(items)": "([1, 2, 4]) == 7",
        },
    ),
    _code_task("powers", {"square(x)": "(3) == 9", "cube(x)": "(3) == 27", "half(x)": "(8) == 4"}),
    _code_task(
        "order",
        {"is_equal(a, b)": "(2, 2)", "is_greater(a, b)": "(3, 2)", "is_less(a, b)": "(1, 2)"},
    ),
    _code_task("parity", {"is_even(n)": "(4)", "is_odd(n)": "(3)", "absolute(n)": "(-3) == 3"}),
    _prose_task(
        "the sky",
        ("sun", "moon", "star"),
        "In three short sentences, describe the sun, the moon and the stars.",
    ),
    _prose_task(
        "drinks",
        ("tea", "coffee", "water"),
        "Write one short paragraph about tea, coffee and water.",
    ),
    _prose_task(
        "sports",
        ("tennis", "golf", "swim"),
        "Briefly describe tennis, golf and swimming, one sentence each.",
    ),
    _prose_task(
        "water",
        ("ice", "water", "steam"),
        "Explain in a few short sentences how ice, water and steam differ.",
    ),
    _prose_task(
        "a birthday",
        ("ben", "birthday"),
        "Write a very short birthday note to Ben. Sign it Lisa.",
        r"\sLisa\W*",
    ),
    _copy_task("Chinese: a family", ["我家有四个人", "爸爸是老师", "妈妈是医生", "我们住在上海"]),
    _copy_task("Chinese: tea", ["他喜欢喝茶", "我喜欢喝水", "我们是好朋友", "每天一起学习中文"]),
    _copy_task(
        "Japanese: a room",
        ["これは本です", "あれはペンです", "ここはへやです", "そこにねこがいます"],
    ),
    _copy_task(
        "Japanese: a morning",
        ["あさです", "パンをたべます", "学校へ行きます", "ともだちにあいます"],
    ),
]
"""Of 30 that were written, the first five of each kind that pass at least 6 times in 8 uncut."""
