"""Translates recorded Messages and Responses requests to the chat format, beside LiteLLM.

    python -m tests.benchmarks.translations recordings.jsonl.gz

The file is that of `replay.py`, and the environment needs `litellm`, as that of the real
tests' clients has. Each request must become a body that the openai SDK's types accept, or be left
out for a named reason. Each body is then compared with LiteLLM's, and a difference that `EXPLAINED`
does not list fails the run.
"""

import argparse
import copy
import gzip
import json
import os
import sys
from collections import Counter

from resumable.dialects._translation import TRANSLATIONS
from resumable.dialects._translation.chat import UncarriedError
from tests.integrations.clients import QUIET
from tests.translation.chat_types import is_chat_request

EXPLAINED = {
    "max_completion_tokens: only ours": "OpenAI's reasoning models take no other limit.",
    "max_tokens: only theirs": "It is the same limit. Our portable body has this name.",
    "stream_options: only theirs": "We add it later, where the call streams.",
    "reasoning_effort: only theirs": "It is a hint, which a model that cannot reason rejects.",
    "service_tier: only theirs": "It is a hint about the first vendor's prices.",
    "messages.reasoning_content: only theirs": "We leave out earlier turns' reasoning.",
    "response_format.json_schema.name: differs": "Messages gives a schema no name.",
    "tools.function.strict: only theirs": "We do not write `false`, which is the default.",
    "messages.tool_calls.index: only theirs": "A request's call has no such field in the SDK.",
    "messages.tool_calls.id: differs": "We shorten an id of over 40 characters for OpenAI.",
    "messages.tool_call_id: differs": "It is the same id, in the call's result.",
}
"""Each kind of difference, as its place and its nature, with the reason for it."""


def litellms(dialect, body):
    os.environ.update(QUIET)
    import litellm
    from litellm.llms.anthropic.messages.adapters import transformation as messages
    from litellm.responses.litellm_completion_transformation import transformation as responses

    litellm.suppress_debug_info = True
    body = copy.deepcopy(body) | {"model": "m"}
    if dialect == "anthropic":
        chat, _ = messages.LiteLLMAnthropicMessagesAdapter().translate_anthropic_to_openai(body)
    else:
        config = responses.LiteLLMCompletionResponsesConfig
        chat = config.transform_responses_api_request_to_chat_completion_request(
            "m", body.pop("input"), body, stream=True
        )
    return json.loads(json.dumps(chat, default=lambda model: model.model_dump()))


def plain(value, key=""):
    """The value without what is only spelling: nulls, a text as one part, and spaces in JSON."""
    if key == "arguments":
        return json.dumps(json.loads(value))
    if key == "content" and isinstance(value, list) and all("text" in part for part in value):
        return "\n\n".join(part["text"] for part in value)
    if isinstance(value, dict) and key not in ("parameters", "schema"):
        return {k: plain(v, k) for k, v in value.items() if v not in (None, "", [])}
    return [plain(item) for item in value] if isinstance(value, list) else value


def differences(ours, theirs, place=""):
    if isinstance(ours, dict) and isinstance(theirs, dict):
        for key in ours | theirs:
            here = f"{place}.{key}".lstrip(".")
            if key not in ours or key not in theirs:
                yield f"{here}: only {'ours' if key in ours else 'theirs'}"
            else:
                yield from differences(ours[key], theirs[key], here)
    elif isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        for one, other in zip(ours, theirs, strict=True):
            yield from differences(one, other, place)
    elif ours != theirs:
        yield f"{place}: differs"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("path", help="the recordings, as gzipped JSON lines")
    with gzip.open(parser.parse_args().path, "rt", encoding="utf-8") as lines:
        rows = [row for row in map(json.loads, lines) if row["request"]]
    faults = 0
    for dialect, translation in TRANSLATIONS.items():
        requests = {row["id"]: row["request"] for row in rows if row["dialect"] == dialect}
        left_out, kinds = Counter(), Counter()
        for name, request in requests.items():
            try:
                body = translation.request(request) | {"model": "m", "stream": True}
            except UncarriedError as reason:
                left_out[str(reason)] += 1
                continue
            if not is_chat_request(body):
                faults += 1
                print(f"{name}: the SDK's types do not accept the body")
            kinds.update(set(differences(plain(body), plain(litellms(dialect, request)))))
        print(f"{dialect}: {len(requests) - left_out.total()} of {len(requests)} translated")
        for reason, count in left_out.most_common():
            print(f"  {count:3} left out for {reason}")
        for kind, count in kinds.most_common():
            faults += kind not in EXPLAINED
            print(f"  {count:3} {kind}. {EXPLAINED.get(kind, 'NOT EXPLAINED')}")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
