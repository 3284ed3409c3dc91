"""Whether a reply is wrong, judged from the recording alone. It imports nothing of `resumable`."""

from dataclasses import dataclass


@dataclass
class Trial:
    generations: list
    cut: int
    """How many events of the first generation got through."""
    held: bool
    """The caller used `read()`, and so saw nothing before the end."""
    text: str
    """What the caller was given."""
    error: str | None = None
    partial: str | None = None

    @property
    def before_cut(self):
        return "".join(self.generations[0].pieces[: self.cut])

    @property
    def form(self):
        """What the last request asked for: the `whole` reply, or the rest of it."""
        first, last = (self.generations[at].body["messages"] for at in (0, -1))
        if last == first:
            return "whole"
        return "prefill" if last[-1]["role"] == "assistant" else "prompt"


def fault(trial):
    """Why the trial is wrong, or None."""
    old, last = trial.before_cut, trial.generations[-1]
    if trial.error:
        given = "" if trial.held else old
        exact = (trial.text, trial.partial) == (given, old)
        return None if exact else "the partial text is not what arrived before the cut"
    if not last.finish:
        return "the last generation did not finish"
    if not trial.held and not trial.text.startswith(old):
        return "the text before the cut was changed"
    if trial.form == "whole":
        return None if trial.text == last.text else "it is not the last generation's text"
    sent = last.body["messages"][len(trial.generations[0].body["messages"])]["content"]
    if sent != old.rstrip():
        return "the model was not shown the delivered text"
    if last.finish == "length" and trial.form == "prompt" and trial.text.strip() == old.strip():
        return "it ends at the cut for the token limit, which it has not reached"
    # A prefill's generation follows what was sent. A prompt's repeats some of it, or all.
    new = last.text if trial.form == "prefill" else last.text.lstrip(" \n.…")
    overlaps = [0] if trial.form == "prefill" else range(1, len(sent) + 1)
    rests = [new[size:] for size in overlaps if sent.endswith(new[:size]) and size <= len(new)]
    if last.text.lstrip().startswith(sent.lstrip()):
        rests.append(last.text.lstrip()[len(sent.lstrip()) :])
    joined = any(_is_join(trial.text, sent, rest) for rest in rests)
    return None if joined else "it is not the delivered text and then the model's own rest"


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


def matches_uncut(trial, uncut):
    """A continuation's token limit is an estimate, so its end may fall a little elsewhere."""
    if trial.form != "whole" and "length" in (uncut.finish, trial.generations[-1].finish):
        return trial.text.startswith(uncut.text) or uncut.text.startswith(trial.text)
    return trial.text == uncut.text
