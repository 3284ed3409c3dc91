"""Readers for the values of arguments, as `type=` of argparse."""

from __future__ import annotations

import math
from argparse import ArgumentTypeError
from contextlib import suppress


def text(word: str) -> str:
    """An argument as text. Under the C locale, Python hands over UTF-8 as escaped bytes."""
    try:
        return word.encode("utf-8", "surrogateescape").decode()
    except UnicodeError:
        raise ArgumentTypeError("is not valid UTF-8") from None


def seconds(word: str) -> float:
    """A finite time above zero."""
    with suppress(ValueError):
        if 0 < float(word) < math.inf:
            return float(word)
    raise ArgumentTypeError(f"takes a number of seconds above 0, not {word!r}")


def count(word: str) -> int:
    """A whole number, zero or more."""
    with suppress(ValueError):
        if int(word) >= 0:
            return int(word)
    raise ArgumentTypeError(f"takes a whole number, 0 or more, not {word!r}")


def port(word: str) -> int:
    """A TCP port, where 0 asks for any free one."""
    if count(word) > 65535:
        raise ArgumentTypeError(f"takes a port up to 65535, not {word}")
    return count(word)


def path(word: str) -> str:
    """A file's name. An empty one, as an unset shell variable gives, is refused."""
    if not word:
        raise ArgumentTypeError("takes a file's name, and this one is empty")
    return word
