"""Which model endpoint the environment names. A key goes only to its own provider's base URL."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from resumable.errors import UsageError


class Provider(NamedTuple):
    """An API, and the variables that its own SDK reads."""

    name: str
    url_variable: str
    default_url: str
    path: str
    keys: Mapping[str, tuple[str, str]]
    """For each variable, the header that carries it and what comes before it there."""

    @property
    def host(self) -> str | None:
        return urlsplit(self.default_url).hostname

    @property
    def key_variable(self) -> str:
        return next(iter(self.keys))

    def is_set_up(self, environment: Mapping[str, str]) -> bool:
        return any(environment.get(name, "").strip() for name in (self.url_variable, *self.keys))


OPENAI = Provider(
    "openai",
    "OPENAI_BASE_URL",
    "https://api.openai.com/v1",
    "/chat/completions",
    {"OPENAI_API_KEY": ("Authorization", "Bearer ")},
)
ANTHROPIC = Provider(
    "anthropic",
    "ANTHROPIC_BASE_URL",
    "https://api.anthropic.com",
    "/v1/messages",
    {"ANTHROPIC_API_KEY": ("x-api-key", ""), "ANTHROPIC_AUTH_TOKEN": ("Authorization", "Bearer ")},
)
PROVIDERS = {provider.name: provider for provider in (OPENAI, ANTHROPIC)}

_ANTHROPIC_KEY_PREFIX = "sk-ant-"


def choose(model: str, environment: Mapping[str, str]) -> Provider:
    """The provider that is set up. If both are, or neither, the model's name decides."""
    ready = [provider for provider in PROVIDERS.values() if provider.is_set_up(environment)]
    if len(ready) == 1:
        return ready[0]
    return ANTHROPIC if model.lower().startswith("claude") else OPENAI


def endpoint(
    provider: Provider, environment: Mapping[str, str], *, own_key: bool
) -> tuple[str, dict[str, str]]:
    """The URL and the credentials, unless the user gave their `own_key` on the command line."""
    base = environment.get(provider.url_variable, "").strip() or provider.default_url
    try:
        parts = urlsplit(base)
    except ValueError:
        raise UsageError(f"{provider.url_variable} is malformed: check its host.") from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise UsageError(
            f"{provider.url_variable} must start with https:// or http://, and a host."
        )
    path = parts.path.rstrip("/").removesuffix(provider.path)
    if provider is ANTHROPIC:
        path = path.removesuffix("/v1")
    url = parts._replace(path=path + provider.path).geturl()
    if own_key:
        return url, {}

    host = parts.hostname.rstrip(".")
    for variable, (header, prefix) in provider.keys.items():
        if key := environment.get(variable, "").strip():
            owner = ANTHROPIC if key.startswith(_ANTHROPIC_KEY_PREFIX) else provider
            if any(host == other.host for other in PROVIDERS.values() if other is not owner):
                raise UsageError(
                    f"The key in the environment is for {owner.host}, and was not sent to {host}. "
                    "Check the variables for the key and the base URL, or pass a key with -H."
                )
            return url, {header: prefix + key}
    if host == provider.host:
        raise UsageError(
            f"Set {provider.key_variable}, or for another server, such as a local one, "
            f"{provider.url_variable}."
        )
    return url, {}
