"""Turns a fuzzer's bytes into choices, so that like bytes make like inputs."""

import copy
import json

VALUES = (
    *(None, True, False, 0, 1, -1, 2, 10**9, 2**70, 10**400, 1.5, float("inf"), float("nan")),
    *("", " ", "x", "0", "\ud800", "a\r\nb", "\0", "é🌲", "http://[", "../x?y#z", "x" * 300),
    *([], [None], [[]], [{}], ["x"], [0, 1], ["a", "b", "c"], {}, {"": None}, {"a": {"b": 1}}),
    *("text", "error", "stop", "length", "thinking", "tool_use", "function_call", "message"),
    *("reasoning", "refusal", "completed", "incomplete", "failed", "in_progress", "[DONE]"),
)
KEYS = (
    *("error", "index", "type", "text", "content", "refusal", "audio", "function_call", "usage"),
    *("reasoning", "reasoning_details", "tool_calls", "finish_reason", "done", "thought", "id"),
    *("promptFeedback", "citations", "annotations", "signature", "logprobs", "timings", "model"),
)


class Dice:
    """Once the bytes run out, every choice is the first."""

    def __init__(self, data):
        self._data, self._at = data, 0

    def take(self, size):
        self._at += size
        return self._data[self._at - size : self._at]

    def rest(self):
        return self.take(len(self._data))

    def below(self, limit):
        return int.from_bytes(self.take(1 if limit <= 256 else 2), "big") % limit

    def pick(self, options):
        return options[self.below(len(options))]

    def one_in(self, n):
        return self.below(n) == n - 1

    def text(self, words, most=8):
        """These words, among some raw bytes."""
        parts = (
            self.take(self.below(4)).decode("latin-1") if self.one_in(6) else self.pick(words)
            for _ in range(self.below(most + 1))
        )
        return "".join(parts)

    def split(self, data):
        """Into reads."""
        places = sorted(self.below(len(data) + 1) for _ in range(self.below(5)))
        pieces = (data[a:b] for a, b in zip([0, *places], [*places, None], strict=True))
        return [piece for piece in pieces if piece]

    def spoil(self, value):
        """A copy of a JSON value with one part replaced, removed, added or repeated."""
        root = [copy.deepcopy(value)]
        places = list(_places(root))
        holder, key = self.pick(places)
        action, new = self.below(8), copy.deepcopy(self.pick(VALUES))
        if action == 0 and holder is not root:
            del holder[key]
        elif action == 1 and isinstance(holder[key], dict):
            holder[key][self.pick(KEYS)] = new
        elif action == 2 and isinstance(holder[key], list):
            holder[key] += copy.deepcopy(holder[key])
        elif action == 3:
            other, its_key = self.pick(places)
            holder[key] = copy.deepcopy(other[its_key])
        else:
            holder[key] = new
        return root[0]

    def spoil_text(self, text):
        try:
            return json.dumps(self.spoil(json.loads(text)))
        except ValueError:
            return text[: self.below(len(text) + 1)]


def _places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])
