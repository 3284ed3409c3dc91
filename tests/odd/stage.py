"""One server, client, drop-in and gateway, which every test here shares, and the five views."""

import io
import json
from dataclasses import dataclass, field
from functools import cache

import anthropic
import httpx2
import openai

import resumable
from resumable.integrations.sdk import http_client
from resumable.server.gateway import Gateway
from resumable.testing import LoopbackServer
from resumable.wire import eventstream
from resumable.wire.messages import PROBE
from tests.dialects.support import ALL_PATHS, NO_WAIT, body_for
from tests.integrations.support import TLS
from tests.odd import readers
from tests.odd.formats import BY_DIALECT, encode

OWN_VIEWS = ("iteration", "read", "events")
VIEWS = (*OWN_VIEWS, "drop-in", "gateway")
WITH_SDK = ("openai_chat", "openai_completions", "openai_responses", "anthropic")
_TYPES = {
    "ollama": "application/x-ndjson",
    **dict.fromkeys(("bedrock_converse", "bedrock_invoke"), eventstream.CONTENT_TYPE),
}


def views_of(dialect, views=VIEWS):
    """A binary stream only passes through the gateway."""
    return [view for view in views if view != "gateway" or not BY_DIALECT[dialect].binary]


def datas_in(dialect, body):
    return readers.frames(body) if BY_DIALECT[dialect].binary else readers.payloads(body.decode())


@dataclass
class Sent:
    """One response. A plain list of events stands for one that ends tidily."""

    events: list
    ending: str = "end"
    content_type: str | None = "as usual"
    status: int = 200
    headers: dict = field(default_factory=dict)
    drop: int = 0
    """The bytes to leave off the end."""

    def __call__(self, exchange, dialect):
        usual = _TYPES.get(dialect, "text/event-stream")
        kind = usual if self.content_type == "as usual" else self.content_type
        body = encode(dialect, self.events)
        exchange.start(self.status, self.headers, kind)
        exchange.send(body[: len(body) - self.drop])
        getattr(exchange, self.ending)()


def cut(events, **options):
    return Sent(events, "cut", **options)


def refusal(status, body, headers=None):
    text = body if isinstance(body, str) else json.dumps(body)
    return Sent([text.encode()], "end", "application/json", status, headers or {})


@dataclass
class Seen:
    """What one view gave."""

    text: str = ""
    datas: list | None = None
    """The events' data, in a view that has events."""
    error: object = None
    reply: object = None


@cache
def _resource(url, dialect, http):
    given = {"api_key": "unused", "max_retries": 0, "http_client": http}
    if dialect == "anthropic":
        return anthropic.Anthropic(base_url=url, **given).messages
    client = openai.OpenAI(base_url=f"{url}/v1", **given)
    if dialect == "openai_responses":
        return client.responses
    return client.chat.completions if dialect == "openai_chat" else client.completions


class Stage:
    def __init__(self):
        self.server = LoopbackServer(self._answer, record=False)
        self.transport = resumable.Urllib3Transport()
        self.client = resumable.Client(transport=self.transport, retry=NO_WAIT)
        self.drop_in = http_client(retry=NO_WAIT, verify=TLS)
        self.stock = httpx2.Client(verify=TLS, trust_env=False)
        self.gateway = Gateway(self.server.url)
        self.play("openai_chat")

    def close(self):
        for part in (self.gateway, self.drop_in, self.stock, self.transport, self.server):
            part.close()

    def play(self, dialect, *responses):
        """Answer each request with the next response, and all later ones with the last."""
        self.dialect, self.requests = dialect, []
        self.responses = [Sent(r) if isinstance(r, list) else r for r in responses]

    def _answer(self, exchange):
        if PROBE in exchange.request.headers:
            return exchange.respond(404)
        self.requests.append(exchange.request)
        number = min(len(self.requests), len(self.responses)) - 1
        return self.responses[number](exchange, self.dialect)

    def generate(self, body=None, path=None, **options):
        url = self.server.url + (path or ALL_PATHS[self.dialect])
        return self.client.generate(url, json=body_for(self.dialect) | (body or {}), **options)

    def view(self, name, body=None):
        seen = Seen()
        try:
            if name in OWN_VIEWS:
                self._own(name, seen, body)
            else:
                self._relayed(name, seen, body)
        except resumable.StreamError as error:
            seen.error = error
        if seen.datas is not None:
            answer = readers.read(self.dialect, seen.datas)
            seen.text, seen.error = answer.text, seen.error or answer.error
        return seen

    def _own(self, name, seen, body):
        reply = seen.reply = self.generate(body)
        if name == "read":
            seen.text = reply.read()
        elif name == "iteration":
            for piece in reply:
                seen.text += piece
        else:
            seen.datas = []
            named = self.dialect == "bedrock_converse"
            for event in reply.events():
                seen.datas.append(json.dumps({event.event: event.json()}) if named else event.data)

    def _relayed(self, name, seen, body):
        body = body_for(self.dialect) | {"stream": True} | (body or {})
        path, query = ALL_PATHS[self.dialect], "alt=sse" * (self.dialect == "gemini")
        chunks = []
        try:
            if name == "gateway":
                chunks.extend(self._through_gateway(path, query, json.dumps(body).encode()))
            else:
                url = f"{self.server.url}{path}?{query}"
                with self.drop_in.stream("POST", url, json=body) as response:
                    chunks.extend(response.iter_bytes())
        finally:
            seen.datas = datas_in(self.dialect, b"".join(chunks))

    def _through_gateway(self, path, query, body):
        environ = {
            "REQUEST_METHOD": "POST",
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_LENGTH": str(len(body)),
            "CONTENT_TYPE": "application/json",
            "wsgi.input": io.BytesIO(body),
        }
        answer = self.gateway(environ, lambda status, headers: None)
        try:
            yield from answer
        finally:
            getattr(answer, "close", list)()

    def sdk(self, http, body=None):
        """All that the provider's own SDK yields, and then the type of what it raises."""
        resource, events = _resource(self.server.url, self.dialect, http), []
        try:
            for event in resource.create(**body_for(self.dialect), stream=True, extra_body=body):
                events.append(event.to_dict(warnings=False) if hasattr(event, "to_dict") else event)
        except (openai.APIError, anthropic.APIError, ValueError) as error:
            events.append(type(error))
        return events
