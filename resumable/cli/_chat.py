"""`resumable chat`: stream a model's reply."""

from __future__ import annotations

import argparse
import os
from typing import Any
from urllib.parse import urlsplit

import resumable
from resumable.cli import _curl as curl
from resumable.cli import _failures as failures
from resumable.cli import _fallbacks as fallbacks
from resumable.cli import _providers as providers
from resumable.cli import _values as values
from resumable.cli._output import Output, Warnings
from resumable.cli._providers import ANTHROPIC, OPENAI, PROVIDERS, Provider
from resumable.dialects._ends import Outcome, outcome_of
from resumable.errors import ContentTypeError, HTTPStatusError, StreamError, UsageError
from resumable.wire._status import quote

SUMMARY = "stream a model's reply from an OpenAI-compatible or Anthropic API"

STRATEGIES = {
    "auto": resumable.Auto(),
    "hold": resumable.Auto(hold=True),
    "last-event-id": resumable.LastEventId(),
    "restart": resumable.Restart(),
    "continuation": resumable.Continuation(),
    "prefill": resumable.Continuation(prefill=True),
}
ANTHROPIC_MAX_TOKENS = 4096
"""Anthropic's API has no default limit, and every one of its models allows this many."""

_KEY_HEADERS = {"authorization", "x-api-key", "api-key"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The server and key are OPENAI_BASE_URL and OPENAI_API_KEY, or ANTHROPIC_BASE_URL and "
        "ANTHROPIC_API_KEY. --json adds fields to the request, such as '{\"max_tokens\": 200}'."
    )
    add = parser.add_argument
    add("prompt", nargs="?", type=values.text, metavar="PROMPT", help="- reads standard input")
    add("--model", required=True, type=values.text, help="the model's name")
    add("--system", type=values.text, metavar="TEXT", help="a system prompt")
    add("--provider", choices=PROVIDERS, help="by default, the one whose variables are set")
    add("--strategy", choices=STRATEGIES, default="auto", help="how to go on after a cut")
    fallbacks.add_option(parser)
    curl.add_request(parser)
    curl.add_transfer(parser)


def run(arguments: argparse.Namespace) -> int:
    provider = PROVIDERS.get(arguments.provider) or providers.choose(arguments.model, os.environ)
    request = curl.request_options(arguments)
    body = _body(arguments, provider, request.pop("data", None))
    own_key = "auth" in request or not _KEY_HEADERS.isdisjoint(map(str.lower, request["headers"]))
    url, credentials = providers.endpoint(provider, os.environ, own_key=own_key)
    request["headers"] |= {**credentials, "Content-Type": "application/json"}
    with Output(arguments.output) as out, Warnings(out.say):
        request |= curl.transfer_options(arguments, out.say)
        request["fallbacks"] = fallbacks.endpoints(arguments)
        strategy = STRATEGIES[arguments.strategy]
        try:
            with resumable.generate(url, json=body, strategy=strategy, **request) as reply:
                for text in reply:
                    out.write(text)
        except StreamError as error:
            if hint := _hint(error, provider, url, own_key):
                error.restate(f"{error.problem} {hint}")
            raise
        return _conclude(reply, out)


def _body(arguments: argparse.Namespace, provider: Provider, given: bytes | None) -> dict[str, Any]:
    body = {} if given is None else curl.parse_json(given, "The body")
    if not isinstance(body, dict) or not isinstance(body.setdefault("messages", []), list):
        raise UsageError("The body must be a JSON object, and its `messages` a list.")
    prompt = curl.read_text("-") if arguments.prompt == "-" else arguments.prompt
    if prompt is None and not body["messages"]:
        raise UsageError("Give a PROMPT, or - to read it from standard input.")
    if prompt is not None:
        if not prompt.strip():
            raise UsageError("The prompt is empty.")
        body["messages"].append({"role": "user", "content": prompt})
    if arguments.system and provider is ANTHROPIC:
        body["system"] = arguments.system
    elif arguments.system:
        body["messages"].insert(0, {"role": "system", "content": arguments.system})
    if provider is ANTHROPIC:
        body.setdefault("max_tokens", ANTHROPIC_MAX_TOKENS)
    return body | {"model": arguments.model}


def _hint(error: StreamError, provider: Provider, url: str, own_key: bool) -> str:
    """Name the variable that is the likely cause."""
    status = error.status_code if isinstance(error, HTTPStatusError) else None
    if status in (401, 403) and not own_key:
        used = [name for name in provider.keys if os.environ.get(name, "").strip()]
        return f"The key is from {used[0]}." if used else f"{provider.key_variable} is not set."
    misplaced = status in (404, 405) or isinstance(error, ContentTypeError)
    if misplaced and provider is OPENAI and urlsplit(url).path == provider.path:
        return f"{provider.url_variable} has no path, and usually ends with /v1."
    return ""


def _conclude(reply: resumable.Reply, out: Output) -> int:
    """Say what the text alone does not show."""
    outcome = outcome_of(reply.finish_reason)
    if reply.refusal or outcome is Outcome.FILTERED:
        out.say(f"The model refused: {quote(reply.refusal or reply.finish_reason or '')}")
        return failures.REFUSED
    if outcome is Outcome.LIMITED:
        out.say("The reply stopped at its token limit.")
    for call in reply.tool_calls:
        out.say(f"The model asks for the tool call {call.name}({call.arguments}).")
    return 0
