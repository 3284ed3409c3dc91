"""Which tools make a request unsafe to send twice. One table serves every dialect.

A tool that the client runs does nothing until the client has a whole call. A hosted tool that only
reads can run again. Any other may write, and so may whatever can hide a list of tools.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from resumable.dialects._json import Json, dig, listed

_RUN_BY_THE_CLIENT = r"""
    function | functiondeclarations | custom | namespace | toolspec | cachepoint
  | computer.* | browsertoolset.* | texteditor.* | bash\d+ | memory\d+ | wait\d+
  | localshell | (openrouter:)? applypatch
"""
_ONLY_READ = r"""
    (openrouter:)? (websearch.* | webfetch.* | toolsearch.* | datetime | fusion)
  | openrouter:experimentalsearchmodels | web | responsehealing | fileparser
  | filesearch | xsearch | clock | videoread | advisor\d+ | browsersearch | documentlibrary
  | googlesearch.* | enterprisewebsearch | parallelaisearch | exaaisearch | urlcontext
  | retrieval | googlemaps | novagrounding
"""
_SAFE = re.compile(f"{_RUN_BY_THE_CLIENT} | {_ONLY_READ}", re.VERBOSE)
"""Matches a tool's type in lower case, without underscores and hyphens."""

_WRITING_KEYS = {
    "background": "a background job",
    "conversation": "a stored conversation",
    "mcp_servers": "a hosted tool (mcp_servers)",
    "container": "a hosted tool (container)",
    "compound_custom": "a hosted tool (compound_custom)",
    **dict.fromkeys(("agent", "agent_id"), "a hosted agent"),
    "preset": "a preset, which may hold hosted tools",
    "promptVariables": "a stored prompt, which may hold hosted tools",
    **dict.fromkeys(("cachedContent", "cached_content"), "a cache, which may hold hosted tools"),
}
_WRITING_MODELS = re.compile(r"(^|/)(groq/compound|compound-beta)|@preset/", re.IGNORECASE)


def side_effects(body: Json) -> str:
    """What would happen twice if this request were sent twice, in words. Empty if nothing."""
    for key, effect in _WRITING_KEYS.items():
        if body.get(key):
            return effect
    if dig(body, "prompt", "id"):
        return "a stored prompt, which may hold hosted tools"
    if dig(body, "thread", "type") == "continue":
        return "a stored conversation"
    for model in (body.get("model"), *listed(body.get("models"))):
        if isinstance(model, str) and _WRITING_MODELS.search(model):
            return f"a model that may run hosted tools ({model})"
    for kind in (kind for tool in _declared(body) for kind in _kinds(tool)):
        if not _SAFE.fullmatch(re.sub("[-_]", "", kind.lower())):
            return f"a hosted tool ({kind})"
    return ""


def demands_call(body: Json) -> bool:
    """Whether the request says that the reply must call one of the caller's tools."""
    choice = body.get("tool_choice") or body.get("function_call")
    if isinstance(choice, dict):
        mode = choice.get("mode") or dig(choice, "allowed_tools", "mode")
        choice = mode or choice.get("type") or "function"
    config = body.get("toolConfig") or body.get("tool_config") or {}
    calling = dig(config, "functionCallingConfig") or dig(config, "function_calling_config")
    chosen = [choice, dig(calling, "mode"), *(dig(config, "toolChoice") or ())]
    demanded = {"required", "any", "tool", "function", "custom"} & {str(c).lower() for c in chosen}
    if not demanded:
        return False
    # A hosted tool can meet the demand too, and then no call comes to the caller.
    kinds = [kind for tool in _declared(body) for kind in _kinds(tool)]
    return not any(re.fullmatch(_ONLY_READ, re.sub("[-_]", "", k.lower()), re.X) for k in kinds)


def _declared(body: Json) -> Iterator[Any]:
    """Every tool that the body shows, wherever it stands."""
    yield from listed(body.get("tools"))
    yield from listed(dig(body, "toolConfig", "tools"))
    plugins = (p for p in listed(body.get("plugins")) if dig(p, "enabled") is not False)
    yield from ({"type": dig(plugin, "id") or "plugin"} for plugin in plugins)
    for key in ("input", "messages", "system"):
        for turn in body[key] if isinstance(body.get(key), list) else ():
            blocks = turn.get("content") if type(turn) is dict else None
            for item in (turn, *blocks) if type(blocks) is list else (turn,):
                if type(item) is not dict or not ("tools" in item or "tool" in item):
                    continue
                if item.get("type") != "mcp_list_tools":  # Its server stands in `tools`.
                    yield from listed(item.get("tools"))
                yield from listed(dig(item, "tool", "definition"))


def _kinds(tool: Any) -> list[str]:
    """Most APIs give a tool a `type`. Gemini and Bedrock use keys, and Anthropic leaves it out."""
    if not isinstance(tool, dict):
        return [str(tool)]
    if dig(tool, "environment", "type") == "local" or tool.get("execution") == "client":
        return []
    if tool.get("type"):
        return [str(tool["type"]), *(k for t in listed(tool.get("tools")) for k in _kinds(t))]
    if "systemTool" in tool:
        return [str(dig(tool, "systemTool", "name"))]
    return [] if "name" in tool else [key for key, value in tool.items() if value is not None]
