"""Reads chat completion chunks, and rewrites them after a seam.

Legacy completions have the same shape, with `text` in place of `delta`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise

from resumable.dialects import _plain
from resumable.dialects._ends import Outcome, outcome_of
from resumable.dialects._json import dig, last_logprobs, listed, text_of, with_data
from resumable.dialects._parser import track_of
from resumable.dialects.base import (
    ANSWER,
    CALLS,
    REASONING,
    REFUSAL,
    Frame,
    Json,
    JsonParser,
    Splicer,
)
from resumable.errors import DivergedError
from resumable.wire._status import provider_error
from resumable.wire.event import Event

_TRACK_FIELDS = {
    "content": ANSWER,
    "refusal": REFUSAL,
    "reasoning": REASONING,
    "reasoning_content": REASONING,
}
_WHOLE_ONLY = ("tool_calls", "function_call", "audio", "images")
_UTF16 = ("utf-16-le", "surrogatepass")


class _Said:
    """The text of one choice so far, by track."""

    def __init__(self) -> None:
        self.pieces: dict[str, list[str]] = defaultdict(list)

    def add(self, texts: dict[str, str], message: Json | None = None) -> dict[str, str]:
        """Take a delta's texts. Return them with what a closing message has beyond the deltas."""
        for name, text in texts.items():
            self.pieces[name].append(text)
        for name, text in _texts(message).items() if message else ():
            # In UTF-16 a character equals its two halves, which two deltas may have held.
            said, whole = (t.encode(*_UTF16) for t in (self.text(name), text))
            if whole.startswith(said) and (rest := whole[len(said) :].decode(*_UTF16)):
                self.pieces[name].append(rest)
                texts = texts | {name: texts.get(name, "") + rest}
        return texts

    def text(self, name: str) -> str:
        return "".join(self.pieces[name])


class ChatParser(JsonParser):
    """With one choice asked for, every index means that choice."""

    streams_calls = True
    opens_once = has_openings = False  # Its only mark is the role, which not every server names.

    def __init__(self, choices: int) -> None:
        super().__init__(choices)
        self._with_content: set[int] = set()
        self._said: dict[int, _Said] = defaultdict(_Said)
        self._counts_run: bool | None = None
        """Whether chunks of content carry usage. Then usage says nothing of the end."""
        self._roles: int | None = 0
        """How many chunks of content have named the role. `None` once one has not."""

    def parse_object(self, data: Json, kind: str, frame: Frame) -> Frame:
        if data.get("object") == "error":
            raise provider_error(data)
        if "x_groq" in data and (error := dig(data, "x_groq", "error")):
            raise provider_error(error, transient=True)
        usage = data.get("usage") or dig(data, "x_groq", "usage")
        if "choices" not in data:
            frame.opaque = not (usage and self.understood)
            if frame.opaque:
                return frame
        self.note_name(frame, data.get("id"))
        if not self.model:  # Azure's first chunks have none.
            self.model = str(data.get("model") or "")
            self.software = "router" if data.get("provider") else ""
            if data.get("system_fingerprint") == "fp_ollama":
                self.software = "ollama"
        choices, earlier = listed(data.get("choices")), self._counts_run
        for choice in choices:
            self._read_choice(choice, frame)
        if usage:
            self.usage = dict(usage)
            self.more_text = None
        content = bool(frame.texts or frame.blocks)
        if content:
            self._counts_run = bool(usage)
        if usage and _counts_output(usage) and (earlier is False or (earlier and not choices)):
            self.note_closing_usage()
        return frame

    def _read_choice(self, choice: Json, frame: Frame) -> None:
        index = (choice.get("index") or 0) if self._choices > 1 else 0
        reason = choice.get("finish_reason")
        native = choice.get("native_finish_reason")
        if native and reason and _hides(outcome_of(reason), outcome_of(native)):
            reason = native
        if choice.get("error"):
            raise provider_error(choice["error"])
        delta = choice.get("delta")
        message = choice.get("message") if reason or not delta else None
        if message:
            delta = self._beside_message(delta or {}, message, index, reason)
        delta = delta or {"content": None if message else choice.get("text")}
        closing = message if reason or index in self._ever_stopped else None
        texts, role = self._said[index].add(_texts(delta), closing), bool(delta.get("role"))
        for name, text in texts.items():
            track = track_of(name, index)
            frame.texts[track] = frame.texts.get(track, "") + text
        if texts and not index:
            self.thinking = ANSWER not in texts and REASONING in texts
        whole_only = any(map(delta.get, _WHOLE_ONLY))
        if whole_only and not index:
            self._read_calls(delta)
        content = bool(texts or whole_only)
        self.note(content, reason, index)
        if not (index or reason or whole_only):
            # Some servers name the role in every chunk, and then it marks nothing.
            usual = self._roles is not None and (content or self._roles > 1)
            renamed = frame.renamed == "after_many"
            frame.opens = (not usual or renamed) if role else renamed and not self.has_openings
        self.has_openings = self.has_openings or role
        if content:
            self._with_content.add(index)
            self._roles = self._roles + 1 if role and self._roles is not None else None
        # Another generation could not take back the end of one choice among several.
        frame.blocks = frame.blocks or whole_only or (self._choices > 1 and index in self._stopped)
        if len(texts) == self._choices == 1 and not (self._ever_stopped or whole_only):
            field = "text" if "delta" not in choice else next(filter(delta.get, _TRACK_FIELDS), "")
            # The second chunk also shows whether each names the role.
            settled = self._roles != 1 and self.name_is_settled(frame)
            if settled and (field == "text" or isinstance(delta.get(field), str)):
                track = next(iter(texts))
                self.more_text = (track, self._same_again(field, track, frame.name))

    def _same_again(self, field: str, track: str, name: str) -> Callable[[str], str | None]:
        decode, names = _plain.chat(field, bool(self.model)), (name, name or None)
        role, any_name = "assistant" if self._roles else None, self._name_varies
        keep = self._said[0].pieces[track].append

        def text_in(data: str) -> str | None:
            chunk = decode(data)
            if chunk.id not in names and not any_name:
                return None
            text: str | None
            if field == "text":
                text = chunk.choices[0].text
            else:
                delta = chunk.choices[0].delta
                text = getattr(delta, field) if delta.role == role else None
            if text:
                keep(text)
            return text

        return text_in

    def _beside_message(self, delta: Json, message: Json, index: int, reason: object) -> Json:
        """Some servers stream one whole `message`. After deltas, it sums them up."""
        # Each entry is a whole call, whatever ids and indexes the server has given them.
        calls = [call | {"index": n} for n, call in enumerate(listed(message.get("tool_calls")))]
        if index in self._with_content or _has_content(delta):
            has_calls = self.calls or any(map(delta.get, _WHOLE_ONLY))
            return delta if has_calls else delta | {"tool_calls": calls}
        if not reason and (_texts(message) or calls):
            raise ValueError("a message that may or may not be whole")
        return message | {"tool_calls": calls}

    def _read_calls(self, delta: Json) -> None:
        old_style = [{"function": call, "index": 0} for call in listed(delta.get("function_call"))]
        entries = listed(delta.get("tool_calls")) or old_style
        for before, entry in pairwise([Json(), *entries]):
            self.calls.add_from_chat(entry, before)


class ChatSplicer(Splicer):
    """Gives later chunks the first generation's id, and each choice only one role.

    A chunk keeps its own `model`, since after a failover another one has written it.
    """

    def __init__(self, written: list[Event]) -> None:
        chunks = [event.json() for event in written]
        first: Json = next((chunk for chunk in chunks if chunk.get("id")), {})
        self._identity = {key: first[key] for key in ("id", "created") if key in first}
        choices = [choice for chunk in chunks for choice in listed(chunk.get("choices"))]
        # An empty delta is a heartbeat, which names no role.
        self._opened = {choice.get("index") or 0 for choice in choices if choice.get("delta") != {}}
        deltas = [choice.get("delta") for choice in choices]
        self._calls = {c.get("index") for delta in deltas for c in listed(dig(delta, "tool_calls"))}
        self._has_deltas = any(delta is not None for delta in deltas)
        """Some of Bedrock's formats have none, and send each piece as a `message`."""
        self._said: dict[int, _Said] = defaultdict(_Said)
        for choice in choices:
            closing = choice.get("message") if choice.get("finish_reason") else None
            self._said[choice.get("index") or 0].add(_texts(choice.get("delta") or {}), closing)

    def rewrite(self, frame: Frame) -> list[Event]:
        chunk = frame.event.json()
        if chunk.get("id"):
            chunk |= self._identity
        choices = listed(chunk.get("choices"))
        alone = len(choices) < 2 and not any("." in track for track in frame.texts)
        for choice in choices:
            index = choice.get("index") or 0
            tracks = {
                name: track_of(name, 0 if alone else index) for name in _TRACK_FIELDS.values()
            }
            texts = {name: frame.texts[t] for name, t in tracks.items() if t in frame.texts}
            self._said[index].add(texts)
            by_delta = self._has_deltas or "delta" in choice
            closes = choice.get("finish_reason") or not choice.get("delta")
            if by_delta and closes and choice.get("message"):
                _sum_up(choice, texts, self._said[index])
            if (delta := choice.get("delta")) is not None:
                # SDKs join strings across chunks, so a second role would be appended to the first.
                delta.pop("role", None)
                if index not in self._opened:
                    delta["role"] = "assistant"
                self._go_on_with_calls(delta, frame)
            self._opened.add(index)
            if frame.trimmed:
                _trim(choice, choice.get("delta" if by_delta else "message") or choice, texts)
        return [with_data(frame.event, chunk)]

    def _go_on_with_calls(self, delta: Json, frame: Frame) -> None:
        """A call that was released in part keeps its id."""
        calls = listed(delta.get("tool_calls"))
        for call in calls:
            if call.get("index") in self._calls - {None} or (frame.trimmed and self._calls):
                call.pop("id", None)
        if not (frame.trimmed and frame.call_text) or frame.texts.get(CALLS) == frame.call_text:
            return
        parts = [call.get("function") or call["custom"] for call in calls]
        if len(parts) > 1:
            raise DivergedError("The new generation has the same calls, but in other parts.")
        for part in parts or listed(delta.get("function_call")):
            part["input" if "input" in part else "arguments"] = frame.texts.get(CALLS, "")


def _counts_output(usage: Json) -> bool:
    """A proxy whose upstream has died may still count the prompt, and give that as the total."""
    counts = {key: count for key, count in usage.items() if type(count) is int}
    prompt = max((counts[key] for key in counts if key.startswith(("prompt", "input"))), default=0)
    output = any(counts[key] for key in counts if key.startswith(("completion", "output")))
    return output or counts.get("total_tokens", 0) > prompt


def _hides(said: Outcome | None, native: Outcome | None) -> bool:
    """A router reports a failure that it does not know as `stop`, and a limit as `tool_calls`."""
    return native is Outcome.FAILED or (native, said) == (Outcome.LIMITED, Outcome.FINISHED)


def _sum_up(choice: Json, texts: dict[str, str], said: _Said) -> None:
    """A message knows only its own generation. Give it all the text, and the delta the new."""
    message = choice["message"]
    for field, name in _TRACK_FIELDS.items():
        if message.get(field):
            message[field] = said.text(name)
            choice["delta"] = (choice.get("delta") or {}) | {field: texts.get(name, "")}


def _trim(choice: Json, holder: Json, texts: dict[str, str]) -> None:
    for field, name in (_TRACK_FIELDS | {"text": ANSWER}).items():
        if holder.get(field) not in (None, ""):
            holder[field] = texts.get(name, "")
    thought = texts.get(REASONING, "")
    if thought and not any(map(holder.get, ("reasoning", "reasoning_content"))):  # Mistral.
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": thought}]}
        holder["content"] = [thinking, {"type": "text", "text": holder["content"]}]
    for detail in listed(holder.get("reasoning_details")):  # OpenRouter repeats the text here.
        for field in ("text", "summary"):
            if detail.get(field):
                detail[field], thought = thought, ""
    if entries := dig(choice, "logprobs", "content"):
        choice["logprobs"]["content"] = last_logprobs(entries, texts.get(ANSWER, ""))
    elif choice.get("logprobs"):
        choice["logprobs"] = None


def _has_content(delta: Json) -> bool:
    return bool(_texts(delta)) or any(map(delta.get, _WHOLE_ONLY))


def _texts(delta: Json) -> dict[str, str]:
    texts = {}
    for field, name in _TRACK_FIELDS.items():
        value = delta.get(field)
        if value is None:
            continue
        if field == "content" and isinstance(value, list):  # Mistral's reasoning models.
            thoughts = [inner for part in listed(value) for inner in listed(part.get("thinking"))]
            if thought := "".join(text_of(part.get("text")) for part in thoughts):
                texts[REASONING] = thought
            value = "".join(text_of(part.get("text")) for part in listed(value))
        if text := text_of(value):
            texts[name] = text
    if not texts and isinstance(delta.get("text"), str) and delta["text"]:
        texts[ANSWER] = delta["text"]
    return texts
