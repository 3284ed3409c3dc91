"""Makes the official SDKs' streams resumable: `openai.OpenAI(http_client=http_client())`."""

from importlib.util import find_spec

if find_spec("httpx2") is None:
    raise ModuleNotFoundError(
        "resumable.integrations.sdk needs httpx2. In the clone, run: pip install '.[sdk]'",
        name="httpx2",
    )

from resumable.integrations.sdk._client import http_client

__all__ = ["http_client"]
