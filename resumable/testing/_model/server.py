"""The fake model's HTTP side: routes, keys and background jobs."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from resumable.testing._exchange import Exchange
from resumable.testing._model import (
    anthropic,
    bedrock,
    cohere,
    gemini,
    gemini_interactions,
    ollama,
    openai_chat,
    openai_completions,
    openai_responses,
)
from resumable.testing._model.behaviour import Behaviour
from resumable.testing._model.generation import Format, Generation, Prompt, RejectedError
from resumable.testing._model.playback import Playback
from resumable.testing._server import LoopbackServer
from resumable.wire.messages import PROBE

_FORMATS: dict[str, Format] = {
    "/chat/completions": openai_chat,
    "/agents/completions": openai_chat,
    "/completions": openai_completions,
    "/responses": openai_responses,
    "/messages": anthropic,
    ":streamGenerateContent": gemini,
    ":generateContent": gemini,
    "/interactions": gemini_interactions,
    "/v2/chat": cohere,
    "/converse-stream": bedrock,
    "/invoke-with-response-stream": bedrock,
    "/api/chat": ollama,
    "/api/generate": ollama,
}
"""By the end of the path. The first match wins."""

_JOB_PATH = re.compile(r"/(?:responses/(?:resp_)?|interactions/)(?P<id>[^/]+)(?P<cancel>/cancel)?$")


@dataclass(eq=False, repr=False, kw_only=True)
class FakeModel(Behaviour, LoopbackServer):
    """A model server that gives one scripted reply, in the format that the path asks for.

    It speaks OpenAI's chat, completions and Responses APIs, Anthropic's, Gemini's two, Ollama's,
    Cohere's and Bedrock's. One piece is one token. Every option is an attribute, and may be changed
    between requests.

    Args:
        text: The answer.
        reasoning: The reasoning that precedes it.
        tool_calls: The name and the arguments of each call. They follow the text.
        text_blocks: How many blocks the text comes in, where the format has blocks.
        finish_reason: Sent as it is, in place of the format's ordinary one.
        diverge: Whether later generations reword the reply after its third word. By default they
            do, unless the request has temperature 0 or a seed that was used before.
        rechunk: Whether later generations split the same text at other places.
        prefill: What it does with a final assistant message, or with its own text at the end of a
            prompt: `"continue"`, `"echo"`, `"ignore"` or `"reject"`. `"ignore"` is a template that
            closes the turn, which shows in the usage as it does on a real server.
        continuation: What it does when a user message follows its partial reply. `"obey"` repeats
            the quoted tail and goes on, `"restart"` starts over, and `"disobey"` goes on after a
            preamble and without the tail. A guided restart quotes all of the text, so the first
            two obey it.
        failures: A `Failure` to send inside the stream, by the index of the generation.
        api_key: If this is set, any other key gets a 401.
        delay: Seconds before each piece.
        headers: Added to each reply, such as `{"Server": "llama.cpp"}`.
        expired: Whether a background response can only be polled, and not streamed again.
        busy_polls: How many polls find a background response in progress, even with no `delay`.
        port: The port to listen on. By default, a free one is chosen.

    Example:
        with FakeModel("Hello there, world.", reasoning="A greeting.") as model:
            client = openai.OpenAI(base_url=f"{model.url}/v1", api_key="unused")
    """

    api_key: str | None = None
    delay: float = 0.0
    headers: Mapping[str, str] = field(default_factory=dict)
    expired: bool = False
    busy_polls: int = 0
    port: int = 0
    generations: list[Generation] = field(default_factory=list, init=False)
    """Every run of the model, in order. A refused request or a resumed job adds none."""
    probes: list[Generation] = field(default_factory=list, init=False)
    """The runs of one token with which a client tested the prefill. They are listed only here."""

    def __post_init__(self) -> None:
        self._jobs: dict[str, Playback] = {}
        self._polls: Counter[str] = Counter()
        LoopbackServer.__init__(self, self._answer, port=self.port)

    def _answer(self, exchange: Exchange) -> None:
        path, method = exchange.path, exchange.request.method
        api = next((api for end, api in _FORMATS.items() if path.endswith(end)), None)
        job = _JOB_PATH.search(path)
        if not self._authorized(exchange):
            _refuse(exchange, api or openai_chat, 401, "The API key is missing or incorrect.")
        elif api and method == "POST":
            self._create(exchange, api)
        elif job and job["id"] in self._jobs and method == ("POST" if job["cancel"] else "GET"):
            self._revisit(exchange, self._jobs[job["id"]])
        else:
            _refuse(exchange, api or openai_chat, 404, f"There is nothing to {method} at {path}.")

    def _authorized(self, exchange: Exchange) -> bool:
        headers = exchange.request.headers
        return self.api_key is None or self.api_key in (
            headers.get("Authorization", "").removeprefix("Bearer "),
            headers.get("x-api-key"),
            headers.get("x-goog-api-key"),
            exchange.query.get("key"),
        )

    def _create(self, exchange: Exchange, api: Format) -> None:
        try:
            prompt = _read(exchange, api)
            with self._lock:
                is_probe = PROBE in exchange.request.headers
                generation = self._generate(prompt, -1 if is_probe else len(self.generations))
                (self.probes if is_probe else self.generations).append(generation)
        except RejectedError as error:
            _refuse(exchange, api, 400, str(error))
            return
        playback = Playback(api, generation, self.delay)
        background = hasattr(api, "CURSOR") and prompt.body.get("background")
        if background:
            self._jobs[generation.id] = playback
        if prompt.stream:
            exchange.start(headers=self.headers, content_type=api.CONTENT_TYPE)
            playback.send(exchange)
        elif background:
            exchange.respond(200, playback.api.unfinished(generation, "queued"), self.headers)
        elif failure := generation.failure:
            _refuse(exchange, api, 500 if failure.transient else 400, failure.message)
        else:
            exchange.respond(200, api.whole(generation), self.headers)

    def _revisit(self, exchange: Exchange, job: Playback) -> None:
        api, generation, query = job.api, job.generation, exchange.query
        generation.cancelled |= exchange.request.method == "POST"
        cursor = query.get(api.CURSOR)
        if query.get("stream", "").lower() != "true":
            self._polls[generation.id] += 1
            if generation.cancelled:
                state = api.unfinished(generation, "cancelled")
            elif job.finished and self._polls[generation.id] > self.busy_polls:
                state = api.whole(generation)
            else:
                state = api.unfinished(generation, "in_progress")
            exchange.respond(200, state, self.headers)
        elif self.expired:
            message = "This response can no longer be streamed: it is more than 5 minutes old."
            _refuse(exchange, api, 400, message)
        elif not generation.prompt.stream:
            _refuse(exchange, api, 400, "This response was created without `stream`.")
        elif cursor is not None and not cursor.isdecimal():
            _refuse(exchange, api, 400, f"`{api.CURSOR}` names no event.")
        else:
            exchange.start(headers=self.headers)
            job.send(exchange, 0 if cursor is None else int(cursor) + 1)


def _read(exchange: Exchange, api: Format) -> Prompt:
    try:
        prompt = api.read(exchange.request.json(), exchange.path)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise RejectedError(f"The body is not a request of this API: {error!r}") from error
    if not prompt.turns:
        raise RejectedError("The request has no messages.")
    if prompt.limit is not None and (not isinstance(prompt.limit, int) or prompt.limit < 1):
        raise RejectedError("The token limit must be a whole number, at least 1.")
    return prompt


def _refuse(exchange: Exchange, api: Format, status: int, message: str) -> None:
    exchange.respond(status, api.error(status, message))
