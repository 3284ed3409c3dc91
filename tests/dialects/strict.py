"""Fake models that run a loop of three turns, and reject the histories that real servers reject.

Each signs its reasoning, and remembers for which conversation. The rules are these:

- DeepSeek: with tools, every assistant turn has `reasoning_content`. Groq: none has.
- Gemini, also in the chat format: a turn's first call has this server's signature, or the stand-in.
- Claude: a thinking block has this server's signature, and the messages that it was made after.
- Responses: an item of reasoning is stored or encrypted here, and stays paired with the next item.
  A response that was cut is stored only if `stores_cut` is set.
"""

import json
from collections import deque
from dataclasses import replace
from itertools import pairwise

from resumable.testing import FakeModel
from resumable.testing._model.generation import Block, RejectedError, compact
from resumable.wire.messages import PROBE

STAND_IN = "skip_thought_signature_validator"
TURNS = [
    ("First I will look up the weather in the harbour town.", [("weather", {"at": "Å"})]),
    ("Next I need to know what time the night ferry leaves.", [("time", {"of": "ferry"})]),
    ("It is raining, and the night ferry leaves the harbour at nine.", []),
]
_RESULTS = ('"tool_call_id"', '"function_call_output"', '"tool_result"', '"functionResponse"')


class StrictModel(FakeModel):
    """`script` says what happens to each next request: `down`, or a cut at a piece of a frame."""

    def __post_init__(self):
        self.script, self.rejected, self.stores_cut = deque(), [], False
        self.made = {}
        """For each block's id: its request, and the block that came before it."""
        self.unstored = set()
        self.reasoning, self.prefill = "Let me think about that.", "reject"
        super().__post_init__()

    def _generate(self, prompt, number):
        try:
            self._check(prompt)
        except RejectedError as error:
            self.rejected.append(str(error))
            raise
        self.text, self.tool_calls = TURNS[sum(map(json.dumps(prompt.body).count, _RESULTS))]
        generation = super()._generate(prompt, number)
        choice = generation.choices[0]
        blocks = [block for block in choice.blocks if block.kind != "tool"]
        for call in choice.tool_calls:  # It thinks again between its text and its call.
            blocks += [Block("reasoning", ["Now", " the", " call."]), call]
        generation.choices[0] = replace(choice, blocks=blocks)
        for before, block in pairwise([None, *blocks]):
            self.made[block.id] = prompt.body, before
        return generation

    def _answer(self, exchange):
        if PROBE in exchange.request.headers:
            return exchange.respond(404)
        fault = self.script.popleft() if self.script else None
        if fault == "down":
            return exchange.respond(503, {"error": {"message": "Down."}})
        if not (exchange.request.json().get("stream") or "stream" in exchange.path):
            respond = exchange.respond
            exchange.respond = lambda status, answer, *rest: respond(
                status, self._signed_whole(answer) if status == 200 else answer, *rest
            )
            return super()._answer(exchange)
        frames, send, ran = [], exchange.send, len(self.generations)
        exchange.send = lambda data: (frames.append if self.generations[ran:] else send)(data)
        super()._answer(exchange)
        if not frames:
            return None
        generation = self.generations[-1]
        frames = [self._signed(frame.decode(), generation) for frame in frames]
        if not fault:
            return send("".join(frames))
        if not self.stores_cut:
            self.unstored |= {block.id for block in generation.choices[0].blocks}
        send("".join(frames[: next(n for n, frame in enumerate(frames, 1) if fault in frame)]))
        return exchange.cut()

    def _signed_whole(self, answer):
        return json.loads(self._signed(compact(answer), self.generations[-1]))

    def _signed(self, frame, generation):
        body, signature = generation.prompt.body, generation.choices[0].blocks[0].id
        if "include" in body:
            for block in generation.choices[0].blocks:
                name = f'"id":"rs_{block.id}"'
                frame = frame.replace(name, f'{name},"encrypted_content":"{block.id}"')
        if "contents" in body:
            return frame.replace(
                '{"functionCall"', f'{{"thoughtSignature":"{signature}","functionCall"'
            )
        if "gemini" in body["model"]:
            extra = f'"extra_content":{{"google":{{"thought_signature":"{signature}"}}}}'
            return frame.replace('"type":"function"', f'"type":"function",{extra}')
        return frame

    def _check(self, prompt):
        body = prompt.body
        if "contents" in body:
            self._check_gemini(body["contents"])
        elif "input" in body:
            self._check_responses(body["input"])
        elif "claude" in prompt.model:
            self._check_claude(body["messages"])
        else:
            self._check_chat(body)

    def _check_signature(self, signature):
        require(signature, "Function call is missing a thought_signature.")
        require(signature == STAND_IN or signature in self.made, "Corrupted thought signature.")

    def _check_chat(self, body):
        for turn in (turn for turn in body["messages"] if turn["role"] == "assistant"):
            calls = turn.get("tool_calls") or []
            if "deepseek" in body["model"]:
                require(turn.get("reasoning_content"), "reasoning_content must be passed back.")
            if "gemini" in body["model"] and calls:
                google = calls[0].get("extra_content", {}).get("google", {})
                self._check_signature(google.get("thought_signature"))
            else:
                require(not any("extra_content" in call for call in calls), "Extra inputs.")

    def _check_gemini(self, contents):
        calls = []
        for before, turn in pairwise([{}, *contents]):
            calls = calls if before.get("role") == turn["role"] else []
            for part in turn["parts"]:
                calls += [part] * ("functionCall" in part)
                if "thoughtSignature" in part or (calls and part is calls[0]):
                    self._check_signature(part.get("thoughtSignature"))

    def _check_claude(self, messages):
        for number, turn in enumerate(messages):
            for block in turn["content"] if isinstance(turn["content"], list) else ():
                require(block["type"] != "text" or block["text"], "Text blocks must be non-empty.")
                if block["type"] == "thinking":
                    made = self.made.get(block["signature"].removeprefix("sig_"))
                    require(made, "Invalid `signature` in `thinking` block.")
                    bound = made[0]["messages"] == messages[:number]
                    require(bound, "The block is bound to a different conversation.")

    def _check_responses(self, items):
        names = [item.get("id", "_").partition("_")[2] for item in items]
        for item, name, before, after in zip(
            items, names, ["", *names], [*names[1:], ""], strict=False
        ):
            stored = name in self.made and name not in self.unstored
            if item.get("type") == "reasoning":
                if secret := item.get("encrypted_content"):
                    good = secret in self.made and name in ("", secret)
                    require(good, "The encrypted content could not be verified.")
                else:
                    require(stored or not name, f"Item with id 'rs_{name}' not found.")
                if stored:
                    follows = after in self.made and self.made[after][1].id == name
                    require(follows, "Reasoning was provided without its required following item.")
            elif stored and self.made[name][1].kind == "reasoning":
                paired = before == self.made[name][1].id
                require(paired, "An item was provided without its required reasoning item.")


def require(condition, message):
    if not condition:
        raise RejectedError(message)
