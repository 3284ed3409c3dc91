"""Requests whose answers a program can check. It imports nothing of `resumable`.

The rules for joins were tuned on the first three sets, each of which has one task of each kind.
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

HELD_OUT = [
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
"""No rule was tuned on these. Of 13 that were written, they pass at least 6 times in 8 uncut."""
