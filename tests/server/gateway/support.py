"""A streaming request in each dialect."""

import tenacity

NO_WAIT = tenacity.Retrying(sleep=lambda seconds: None)
MESSAGES = [{"role": "user", "content": "Hello"}]
CHAT = "/v1/chat/completions"
BODY = {"model": "m", "messages": MESSAGES, "stream": True}
BODIES = {
    CHAT: BODY,
    "/v1/completions": {"model": "m", "prompt": "Hello", "stream": True},
    "/v1/messages": BODY | {"max_tokens": 500},
    "/v1/responses": {"model": "m", "input": "Hello", "stream": True},
    "/v1beta/models/m:streamGenerateContent?alt=sse": {"contents": [{"parts": [{"text": "Hi"}]}]},
    "/api/chat": BODY,
}
KEY_ONLY = "sk-first-secret"
KEY = {"Authorization": f"Bearer {KEY_ONLY}"}
