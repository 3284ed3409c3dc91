"""Makes the model calls of SDKs on `httpx` or `httpx2` survive cuts and outages."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from resumable.integrations.sdk import _client
from resumable.integrations.sdk._install import install, uninstall
from resumable.integrations.sdk._library import mixed

__all__ = ["async_http_client", "http_client", "http_transport", "install", "uninstall"]


def http_client(library: ModuleType | None = None, /, **options: Any) -> Any:
    """Make a `Client` of httpx or httpx2 whose model calls survive cuts and outages.

    Args:
        library: The module that the SDK is built on, `httpx` or `httpx2`. The default is `httpx2`.
        options: `strategy`, `retry`, `total_timeout`, `progress_timeout`, `first_token_timeout`,
            `on_recovery`, `on_finish`, `dialect`, `live_reasoning`, `live_tools`, `fallbacks`,
            `max_generations` and `stream_id_header` are as in `generate`. `always_stream=True`
            sends plain calls as streams, and folds them. Others, such as `timeout` or `headers`, go
            to the `Client`.

    Raises:
        UsageError: If an option is unknown, or its value cannot work.

    Example:
        client = openai.OpenAI(http_client=http_client())
        client = groq.Groq(http_client=http_client(httpx))
        client = openai.OpenAI(http_client=http_client(fallbacks=[resumable.Endpoint(url)]))
    """
    httpx, ours, theirs = _client.configure("http_client", library, options)
    return mixed(_client.HealingClient, httpx.Client)(httpx, ours, theirs)


def async_http_client(library: ModuleType | None = None, /, **options: Any) -> Any:
    """Make an `AsyncClient` for asyncio, with the arguments of `http_client`.

    Each streamed reply has a thread of its own, on which `on_recovery` is called.

    Example:
        client = openai.AsyncOpenAI(http_client=async_http_client())
    """
    httpx, ours, theirs = _client.configure("async_http_client", library, options)
    return mixed(_client.AsyncHealingClient, httpx.AsyncClient)(httpx, ours, theirs)


def http_transport(library: ModuleType | None = None, /, **options: Any) -> Any:
    """Make a transport, for an SDK that builds its own client, whether that is async or not.

    It takes the arguments of `http_client`. Give it `verify`, `proxy` and the like, since a client
    ignores its own once it has a transport.

    Example:
        client = ollama.Client(transport=http_transport(httpx))
    """
    httpx, ours, theirs = _client.configure("http_transport", library, options)
    kind = mixed(_client.ClientTransport, httpx.BaseTransport, httpx.AsyncBaseTransport)
    return kind(httpx, ours, theirs)
