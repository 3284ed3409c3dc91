"""Cut the answers of a mock that obeys, and words each ending and each fresh answer anew.

    python -m tests.benchmarks.models.obedient

It shows what the checks on a join cost a good model. An answer is a row of parts, such as sentences
or items, each of random words and of a random length. Where the request fixes no number of parts,
that is drawn anew for each fresh answer too. The exit status is 1 below 98%,
of all cuts or of those in the last fifth.
"""

import logging
import random
import re
import string
import sys
from dataclasses import dataclass
from functools import partial
from statistics import mean

from tests.benchmarks.models import answers

LEAST_PASSED = 0.98
_PIECE = re.compile(r"[^\x00-\x7f]|\s*[!-~]+")


@dataclass(frozen=True)
class Shape:
    """A kind of answer. `{}` in a part stands for its words, and `{n}` for its number."""

    name: str
    part: str
    counts: range
    words: range
    opening: str = ""
    closing: str = ""

    @property
    def prompt(self):
        return f"Hello, write this for me, please: {self.name}. Keep it short, plain and clear."

    def fault(self, text):
        """A continuation has the first answer's number of parts, and a restart has any of them."""
        opening, part, closing = map(_pattern, (self.opening, self.part, self.closing))
        counts = f"{{{self.counts[0]},{self.counts[-1]}}}"
        whole = re.fullmatch(f"{opening}(?:{part}){counts}{closing}", text)
        return None if whole else "it is not whole"

    def write(self, dice, start="", count=None):
        """An answer that begins with `start`, and goes on in new words."""
        count, text = count or dice.choice(self.counts), ""
        for n, part in enumerate([self.opening, *[self.part] * count, self.closing]):
            before, slot, after = part.replace("{n}", str(n)).partition("{}")
            text += before
            if slot:
                given = re.match(r"\w+( \w+)*|", start[len(text) :])[0]
                is_whole = len(start) > len(text) + len(given)
                text += given if is_whole else self._go_on(dice, given)
            text += after
        return text

    def _go_on(self, dice, given):
        unspaced = not self.part.isascii()
        words = list(given) if unspaced else given.split()
        for _ in range(dice.choice(self.words) - len(words)):
            letters = dice.choices(string.ascii_lowercase, k=dice.randint(2, 8))
            words.append(chr(dice.randint(0x4E00, 0x6FFF)) if unspaced else "".join(letters))
        return ("" if unspaced else " ").join(words)


def _pattern(part):
    return re.escape(part).replace(r"\{\}", r"\w+(?: \w+)*").replace(r"\{n\}", r"\d+")


SHAPES = [
    Shape("One sentence", "{}.", range(1, 2), range(8, 20)),
    Shape("Prose", " {}.", range(4, 9), range(8, 20), "{}."),
    Shape("List of 8", "\n{n}. {}", range(8, 9), range(3, 8), "{}:\n"),
    Shape("List of any length", "\n- {}.", range(5, 9), range(5, 12), "{}:\n", "\n\n{}."),
    Shape("Table", "\n| {n} | {} |", range(6, 7), range(2, 5), "| Step | Name |\n| --- | --- |"),
    Shape("Code", "\nstep({n})  # {}", range(6, 11), range(3, 8), "```python", "\n```"),
    Shape("No spaces", "{}。", range(4, 7), range(10, 24)),
]


class Obedient:
    """Stands in for the sampler."""

    def __init__(self, shape, count):
        self._shape, self._count = shape, count

    def pieces(self, messages, seed, limit):
        dice, order = random.Random(f"{messages} {seed}"), messages[-1]["content"]
        if len(messages) == 1:
            text = self._shape.write(dice)
        else:
            shown = messages[-2]["content"].removesuffix("...").removesuffix("\ufffd")
            quoted = re.search(r'"(.*)"', order, re.DOTALL)
            if quoted and "answer again" in order:
                shown = quoted[1]
            text = self._shape.write(dice, shown, self._count)
            text = text[len(shown) - len(quoted[1]) :] if quoted else text
        yield from _PIECE.findall(text)[:limit]


def cuts(shape, number, every=1):
    """The records of a cut after each piece of one answer, or after every few."""
    dice = random.Random(f"{shape.name} {number}")
    count = dice.choice(shape.counts)
    pieces = _PIECE.findall(shape.write(dice, count=count))
    read = partial(answers.read, Obedient(shape, count), shape)
    return [
        read(pieces[:at], f"{number} {at}") | {"late": at > len(pieces) * 4 // 5}
        for at in range(len(pieces), 0, -every)
    ]


def main():
    logging.getLogger("resumable").setLevel(logging.ERROR)
    records = []
    print(answers.HEADER)
    for shape in SHAPES:
        found = [record for number in range(10) for record in cuts(shape, number)]
        print(answers.row(shape.name, [], found))
        records += found
    print(answers.row("**All**", [], records))
    late = [record for record in records if record["late"]]
    print(answers.row("Of those, in the last fifth", [], late))
    shares = (mean(record["verdict"] == "pass" for record in some) for some in (records, late))
    return min(shares) < LEAST_PASSED


if __name__ == "__main__":
    sys.exit(main())
