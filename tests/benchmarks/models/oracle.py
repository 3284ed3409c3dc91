"""Whether a reply is wrong, judged from the recording alone. It imports nothing of `resumable`."""

import json
import re
from dataclasses import dataclass, field

_WRAPPERS = ('""', "''", "``", "“”")


@dataclass
class Trial:
    generations: list
    text: str
    """What the caller was given."""
    calls: list = field(default_factory=list)
    error: str | None = None
    partial: str | None = None


def fault(trial):
    """Why the trial is wrong, or None."""
    first, last = trial.generations[0], trial.generations[-1]
    if not trial.text.startswith(first.text):
        return "the text before the cut was changed"
    if trial.error:
        kept = trial.partial.startswith(trial.text) and _was_written(trial, trial.text)
        return None if kept and not trial.calls else "the partial text is not what arrived"
    if not last.finish:
        return "the last generation did not finish"
    if last.finish != "length":
        if trial.calls != list(last.calls.values()) or (first.calls and not trial.calls):
            return "the calls are not those of the last generation, or a begun call is gone"
        if "response_format" in first.body:
            return None if _same_json(trial.text, last.text) else "it is not the model's own JSON"
    added = last.body["messages"][len(first.body["messages"]) :]
    if not added:
        # A text that was whole at the cut may be confirmed by another that ends in the same words.
        confirmed = trial.text == first.text and last.text.split()[-5:] == first.text.split()[-5:]
        return None if trial.text == last.text or confirmed else "it is not the last one's text"
    sent = added[0]["content"]
    if not (sent.startswith(first.text.rstrip()) and _was_written(trial, sent)):
        return "the model was not shown the delivered text"
    if first.calls and trial.text == first.text:
        return None
    if len(added) == 1:
        rests = [last.text]
    elif trial.text.strip() == sent.strip() and not last.calls:
        return "it ends at the cut, on the word of a model that only repeated itself"
    else:
        rests = [rest for new in _unwrapped(last.text) for rest in _after_repeat(sent, new)]
    joined = any(_is_join(trial.text, sent, rest) for rest in rests)
    return None if joined else "it is not the delivered text and then the model's own rest"


def _was_written(trial, text):
    """Whether all that follows the first generation's text stands in some later generation."""
    rest = text[len(trial.generations[0].text) :].strip()
    return not rest or any(rest in generation.text for generation in trial.generations[1:])


def _same_json(one, other):
    try:
        return json.loads(one) == json.loads(other)
    except ValueError:
        return False


def _unwrapped(text):
    """The text, and what it is without a fence or quote marks that the model put around it."""
    yield text
    inner = re.sub(r"\A\s*```.*\n", "", text)
    yield from (inner, re.sub(r"\n```\s*\Z", "", inner))
    for opening, closing in _WRAPPERS:
        if (start := text.lstrip(" \n.…")).startswith(opening):
            yield start[1:].replace(closing, "", 1)
            yield "".join(start[1:].rsplit(closing, 1))


def _after_repeat(sent, text):
    """What may be new in a text that begins by repeating the end of what was sent, or all of it."""
    for new in (text.lstrip(), text.lstrip(" \n.…")):
        for old in (sent, re.sub(" +\n", "\n", sent)):
            sizes = range(1, min(len(old), len(new)) + 1)
            yield from (new[size:] for size in sizes if old.endswith(new[:size]))


def _is_join(text, sent, rest):
    """Whitespace that was delivered cannot be taken back, so more of it may stand at the seam.

    It must not split a word, or change the indent of a line that the model began.
    """
    words = rest.lstrip()
    if not (text.startswith(sent) and text.endswith(words)):
        return False
    given, written = text[len(sent) : len(text) - len(words)], rest[: len(rest) - len(words)]
    if given.strip() or len(text) < len(sent) + len(words):
        return False
    if words and "\n" in written:
        return "\n" in given and given.rpartition("\n")[2] == written.rpartition("\n")[2]
    return not words or bool(given) == bool(written)
