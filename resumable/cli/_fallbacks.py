"""`--fallback`, for the commands that read a model's reply. Keys come from the environment."""

from __future__ import annotations

import argparse
import os
from urllib.parse import urlsplit

from resumable import Endpoint, dialects
from resumable.errors import UsageError

_SETTINGS = ("model", "key-env")


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--fallback",
        action="append",
        default=[],
        metavar="URL[,model=[PATTERN=]NAME][,key-env=VARIABLE]",
        help="a whole endpoint's URL to go on at if the first fails; may be given several times",
    )


def endpoints(arguments: argparse.Namespace) -> list[Endpoint]:
    """The endpoints that the flags name."""
    return [_endpoint(text) for text in arguments.fallback]


def _endpoint(text: str) -> Endpoint:
    url, *parts = (part.strip() for part in text.split(","))
    pairs = [_setting(part) for part in parts if part]
    settings = dict(pairs)
    if not (settings.keys() <= set(_SETTINGS) and all(settings.values())):
        raise UsageError(
            "After its URL, --fallback takes model=NAME and key-env=VARIABLE, where the variable "
            "holds the key. A key itself is never given on the command line."
        )
    Endpoint(url)
    dialect, headers = dialects.choose(url, None), {}
    if variable := settings.get("key-env"):
        if not (key := os.environ.get(variable, "").strip()):
            raise UsageError("The variable that key-env= names for a fallback is not set.")
        provider = dialect.name.partition("_")[0]
        header = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(provider)
        if (urlsplit(url).hostname or "").endswith(".azure.com"):
            header = "api-key"
        headers = {header: key} if header else {"Authorization": f"Bearer {key}"}
    models: dict[str, str] = {}
    for choice in (value for name, value in pairs if name == "model"):
        pattern, _, model = choice.rpartition("=")
        models[pattern.strip() or "*"] = model.strip()
    return Endpoint(url, headers=headers, model=models or None)


def _setting(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    return name.strip().lower().replace("_", "-"), value.strip()
