"""Strict readers of each format. They fail on anything but one opening, one id and one ending."""

import json
from collections import defaultdict
from dataclasses import dataclass, field

from resumable import Event
from resumable.dialects._json import dig


@dataclass
class Message:
    text: str = ""
    reasoning: str = ""
    calls: list = field(default_factory=list)


def openai_chat(events):
    assert [event.data for event in events].index("[DONE]") == len(events) - 1
    chunks = [event.json() for event in events[:-1]]
    assert len({(chunk["id"], chunk["created"]) for chunk in chunks}) == 1
    choices = [choice for chunk in chunks for choice in chunk["choices"]]
    assert [bool(c["finish_reason"]) for c in choices] == [False] * (len(choices) - 1) + [True]
    if "delta" not in choices[0]:
        return Message("".join(choice["text"] for choice in choices))
    deltas = [choice["delta"] for choice in choices]
    assert ["role" in delta for delta in deltas] == [True] + [False] * (len(deltas) - 1)
    calls = defaultdict(lambda: ["", ""])
    for fragment in (call for delta in deltas for call in delta.get("tool_calls", ())):
        calls[fragment["index"]][0] += fragment["function"].get("name", "")
        calls[fragment["index"]][1] += fragment["function"]["arguments"]
    return Message(
        "".join(delta.get("content") or "" for delta in deltas),
        "".join(delta.get("reasoning_content", "") for delta in deltas),
        [(name, json.loads(arguments)) for name, arguments in calls.values()],
    )


def anthropic(events):
    assert all(event.event == event.json()["type"] for event in events)
    start, *middle, delta, stop = (event.json() for event in events)
    assert [e["type"] for e in (start, delta, stop)] == [
        *("message_start", "message_delta", "message_stop")
    ]
    blocks, is_open = [], False
    for data in middle:
        assert is_open == (data["type"] != "content_block_start")
        if not is_open:
            blocks.append(defaultdict(str, data["content_block"]))
        assert data["index"] == len(blocks) - 1
        is_open = data["type"] != "content_block_stop"
        for name in data.get("delta", {}).keys() - {"type"}:
            assert name == "partial_json" or name in blocks[-1]
            blocks[-1][name] += data["delta"][name]
    assert not is_open
    assert all(b["signature"].count("sig_") == 1 for b in blocks if b["type"] == "thinking")
    return Message(
        "".join(block["text"] for block in blocks),
        "".join(block["thinking"] for block in blocks),
        [(b["name"], json.loads(b["partial_json"])) for b in blocks if b["type"] == "tool_use"],
    )


def openai_responses(events):
    stream = [event.json() for event in events]
    kinds = [data["type"].removeprefix("response.") for data in stream]
    assert [data["sequence_number"] for data in stream] == list(range(len(stream)))
    assert (kinds[0], kinds.count("created")) == ("created", 1)
    assert kinds.index("completed") == len(kinds) - 1
    assert len({data["response"]["id"] for data in stream if "response" in data}) == 1
    ids, done, said, open_parts = [], [], defaultdict(str), 0
    for kind, data in zip(kinds, stream, strict=True):
        if "response" in data:
            continue
        id_ = data.get("item_id") or data["item"]["id"]
        ids += [id_] if kind == "output_item.added" else []
        assert (id_, data["output_index"], len(done)) == (ids[-1], len(ids) - 1, len(ids) - 1)
        open_parts += kind.endswith("part.added") - kind.endswith("part.done")
        if "delta" in data:
            said[id_] += data["delta"]
        elif kind.endswith(".done"):
            assert _said(data.get("item") or data.get("part") or data) == said[id_]
        if kind == "output_item.done":
            assert not open_parts
            done.append(data["item"])
    final = stream[-1]["response"]
    for item, written in zip(final["output"], done, strict=True):
        # The server may not have the reasoning and the message of a generation that was cut.
        renamed = "last_generation_id" in final and "call_id" not in item
        assert item | ({"id": written["id"]} if renamed else {}) == written
    assert len(done) == len(ids)
    return Message(
        "".join(_said(item) for item in done if item["type"] == "message"),
        "".join(_said(item) for item in done if item["type"] == "reasoning"),
        [(item["name"], json.loads(item["arguments"])) for item in done if "arguments" in item],
    )


def _said(holder):
    parts = holder.get("content") or holder.get("summary") or [holder]
    return "".join(part.get("text", part.get("arguments")) for part in parts)


def gemini(events):
    chunks = [event.json() for event in events]
    assert len({chunk["responseId"] for chunk in chunks}) == 1
    candidates = [chunk["candidates"][0] for chunk in chunks]
    assert ["finishReason" in c for c in candidates] == [False] * (len(chunks) - 1) + [True]
    parts = [part for candidate in candidates for part in candidate["content"]["parts"]]
    calls = [part["functionCall"] for part in parts if "functionCall" in part]
    return Message(
        "".join(part.get("text", "") for part in parts if not part.get("thought")),
        "".join(part["text"] for part in parts if part.get("thought")),
        [(call["name"], call["args"]) for call in calls],
    )


def ollama(events):
    lines = [event.json() for event in events]
    assert [line["done"] for line in lines] == [False] * (len(lines) - 1) + [True]
    messages = [line["message"] for line in lines]
    calls = [call["function"] for message in messages for call in message.get("tool_calls", ())]
    return Message(
        "".join(message["content"] for message in messages),
        "".join(message.get("thinking", "") for message in messages),
        [(call["name"], call["arguments"]) for call in calls],
    )


def _blocks(steps):
    """The steps of each block, from `(role, index, value)`. Blocks come in order and in turn."""
    blocks, is_open = [], False
    for role, index, value in steps:
        assert not (is_open and role == "start") and (is_open or role != "stop")
        if not is_open:
            blocks.append([])
        assert index == len(blocks) - 1
        is_open = role != "stop"
        blocks[-1] += [value] * is_open
    assert not is_open
    return blocks


def _joined(values, *path):
    return "".join(dig(value, *path) or "" for value in values)


def cohere(events):
    start, *middle, end = (event.json() for event in events)
    assert (start["type"], end["type"]) == ("message-start", "message-end")
    steps = defaultdict(list)
    for data in middle:
        kind, _, role = data["type"].replace("-end", "-stop").rpartition("-")
        steps[kind].append((role, data["index"], dig(data, "delta", "message")))
    assert steps.keys() <= {"content", "tool-call"}
    blocks = _blocks(steps["content"])
    assert all(set(v["content"]) <= {"type", b[0]["content"]["type"]} for b in blocks for v in b)
    said, function = [value for block in blocks for value in block], ("tool_calls", "function")
    return Message(
        _joined(said, "content", "text"),
        _joined(said, "content", "thinking"),
        [
            (_joined(call, *function, "name"), json.loads(_joined(call, *function, "arguments")))
            for call in _blocks(steps["tool-call"])
        ],
    )


def gemini_interactions(events):
    start, *middle, end = (event.json() for event in events)
    assert (start["event_type"], end["event_type"]) == (
        "interaction.created",
        "interaction.completed",
    )
    assert start["interaction"]["id"] == end["interaction"]["id"]
    blocks = _blocks(
        (data["event_type"].removeprefix("step."), data["index"], data) for data in middle
    )
    of = defaultdict(list)
    for block in blocks:
        of[block[0]["step"]["type"]].append(block)
    assert all(_joined(b, "delta", "signature").count("sig_") == 1 for b in of["thought"])
    return Message(
        "".join(_joined(block, "delta", "text") for block in of["model_output"]),
        "".join(_joined(block, "delta", "content", "text") for block in of["thought"]),
        [
            (
                step["name"],
                json.loads(_joined(b, "delta", "arguments") or json.dumps(step["arguments"])),
            )
            for b in of["function_call"]
            for step in [b[0]["step"]]
        ],
    )


def bedrock_converse(events):
    # Nothing can stand in for the counts of a reply that was cut just before them.
    start, *middle, stop = events[:-1] if events[-1].event == "metadata" else events
    assert (start.event, stop.event) == ("messageStart", "messageStop")
    roles = [event.event.removeprefix("contentBlock").lower() for event in middle]
    values = [event.json() for event in middle]
    blocks = _blocks((r, v["contentBlockIndex"], v) for r, v in zip(roles, values, strict=True))
    assert all(len({key for v in block for key in v.get("delta", ())}) == 1 for block in blocks)
    thoughts = [block for block in blocks if dig(block[0], "delta", "reasoningContent")]
    signatures = [_joined(b, "delta", "reasoningContent", "signature") for b in thoughts]
    assert all(signature.count("sig_") == 1 for signature in signatures)
    return Message(
        _joined(values, "delta", "text"),
        _joined(values, "delta", "reasoningContent", "text"),
        [
            (name, json.loads(_joined(block, "delta", "toolUse", "input")))
            for block in blocks
            if (name := dig(block[0], "start", "toolUse", "name"))
        ],
    )


def bedrock_invoke(events):
    return anthropic([Event(event.data, event.json()["type"]) for event in events])


def assemble(dialect, events):
    readers = (openai_chat, anthropic, openai_responses, gemini, ollama)
    readers += (cohere, gemini_interactions, bedrock_converse, bedrock_invoke)
    by_name = {reader.__name__: reader for reader in readers} | {"openai_completions": openai_chat}
    return by_name[dialect](list(events))
