"""Lets another vendor's chat endpoint answer a call.

Every vendor serves the chat format, so that is the only one that we translate to. It happens at the
edges. The request is translated once, and from then on the endpoint is a chat endpoint like any
other: it is probed, continued and parsed as one. Its frames become the caller's events only after
they have passed the seam and the hold-back buffer.
"""

from __future__ import annotations

from resumable.dialects._translation.base import Translation
from resumable.dialects._translation.messages import MESSAGES
from resumable.dialects._translation.responses import RESPONSES

TRANSLATIONS: dict[str, Translation] = {"anthropic": MESSAGES, "openai_responses": RESPONSES}
"""By the name of the caller's dialect."""
