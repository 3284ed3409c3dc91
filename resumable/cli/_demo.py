"""`resumable demo`: four cut streams and a plain call, under a naive retry loop and under us."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import chain, cycle, islice, repeat
from typing import TYPE_CHECKING, Any

import resumable
from resumable.cli._failures import FAILED
from resumable.cli._output import Output, Warnings

if TYPE_CHECKING:
    from requests import Session

SUMMARY = "see streams and a plain call recovered, with no key and no network"

TEXT = "The last boat sails at nine."
CUT = "✂"
_CHAT = "/v1/chat/completions"
_QUESTION = {"model": "demo", "messages": [{"role": "user", "content": "When is the last boat?"}]}
_WORDS_BEFORE_CUT = 4
_NAIVE_TRIES = 3


@dataclass(frozen=True)
class Scene:
    """One kind of stream, and the strategy that suits it."""

    strategy: resumable.Strategy
    subject: str
    how: str
    """`{detail}` and `{position}` come from the recovery."""
    temperature: float | None = None
    """`None` for a plain feed."""
    fails_over: bool = False
    """The server stays down after the cut, and a second one is there."""

    @property
    def name(self) -> str:
        return "Failover" if self.fails_over else type(self.strategy).__name__

    @property
    def body(self) -> dict[str, Any] | None:
        if self.temperature is None:
            return None
        return _QUESTION | {"temperature": self.temperature}


SCENES = (
    Scene(resumable.LastEventId(), "an event feed with ids", "asked for what follows id {detail}"),
    Scene(
        resumable.Restart(),
        "a model that gives the same answer twice",
        "asked again, verified and skipped the first {position} characters",
        temperature=0,
    ),
    Scene(
        resumable.Continuation(),
        "a model that words each answer differently",
        "sent the text back, asked for the rest, verified the seam",
        temperature=1,
    ),
    Scene(
        resumable.Auto(prefill=False),
        "a provider that goes down in mid-answer, and a spare one",
        "the first stayed down, so the spare wrote the rest",
        temperature=1,
        fails_over=True,
    ),
)


def configure(parser: argparse.ArgumentParser) -> None:
    """It takes no options."""


def run(arguments: argparse.Namespace) -> int:
    from requests import Session

    with Session() as session, Output() as out, Warnings(out.say):
        session.trust_env = False  # A proxy from the environment could not reach our servers.
        out.write(f"Local servers send one sentence, and a proxy cuts ({CUT}) the connection.\n\n")
        out.write(f"   sent         {TEXT}\n")
        passed = [_play(scene, session, out) for scene in SCENES]
        if not all([*passed, _play_plain_call(session, out)]):
            out.say("The demo failed: a stream was not recovered as it should be.")
            return FAILED
        out.write(
            f"\nAll {len(SCENES)} streams and the plain call arrived whole, each word once.\n"
        )
    return 0


def _play(scene: Scene, session: Session, out: Output) -> bool:
    naive = _through_a_cut(scene, lambda urls: _read_naively(scene, urls, session))
    recoveries: list[resumable.Recovery] = []
    ours = _through_a_cut(scene, lambda urls: _read(scene, urls, session, recoveries))
    how = scene.how.format_map(vars(recoveries[-1])) if recoveries else "it was never cut"
    _show(out, f"{scene.name}: {scene.subject}", naive, ours, how)
    ways = [recovery.strategy for recovery in recoveries]
    return _is_right(ours) and (len(ways) > 1 if scene.fails_over else ways[:1] == [scene.name])


def _play_plain_call(session: Session, out: Output) -> bool:
    from resumable.integrations.requests import Adapter
    from resumable.testing import FakeModel, LoopbackServer

    def ask(url: str) -> str:
        answer = session.post(url, json=_QUESTION, timeout=10)
        return answer.json()["choices"][0]["message"]["content"] if answer.ok else "(503)"

    with LoopbackServer(lambda exchange: exchange.respond(503)) as down, FakeModel(TEXT) as spare:
        naive = " ".join(ask(down.url + _CHAT) for _ in range(_NAIVE_TRIES))
        session.mount(down.url, Adapter(fallbacks=[resumable.Endpoint(spare.url + _CHAT)]))
        ours = ask(down.url + _CHAT)
    title = "Plain: a call that does not stream, to a provider that is down"
    _show(out, title, naive, ours, "sent the same request to the spare")
    return _is_right(ours)


def _through_a_cut(scene: Scene, read: Callable[[list[str]], str]) -> str:
    """Each reader gets servers of its own, so that both meet the same stream and the same cut."""
    from resumable.testing import Cut, FakeModel, FeedServer, FlakyProxy

    first, *rest = TEXT.split()
    server = FakeModel(TEXT) if scene.body else FeedServer([first, *(f" {w}" for w in rest)])
    url = server.url + (_CHAT if scene.body else "/feed")
    # A model's first event holds only its role.
    cut = Cut(events=_WORDS_BEFORE_CUT + bool(scene.body))
    outage = repeat(Cut(bytes=0)) if scene.fails_over else ()
    with server, FlakyProxy(url, chain([cut], outage)) as proxy:
        return read([proxy.url, url] if scene.fails_over else [proxy.url])


def _read(
    scene: Scene, urls: list[str], session: Session, recoveries: list[resumable.Recovery]
) -> str:
    pieces: list[str] = []

    def note(recovery: resumable.Recovery) -> None:
        pieces.extend([] if recoveries else [CUT])
        recoveries.append(recovery)

    with closing(resumable.RequestsTransport(session)) as transport:
        client = resumable.Client(transport=transport, strategy=scene.strategy, on_recovery=note)
        texts: Iterable[str]
        if scene.body:
            spares = [resumable.Endpoint(url) for url in urls[1:]]
            texts = client.generate(urls[0], json=scene.body, fallbacks=spares)
        else:
            texts = (event.data for event in client.events(urls[0]))
        for text in texts:
            pieces.append(text)
    return "".join(pieces)


def _read_naively(scene: Scene, urls: list[str], session: Session) -> str:
    """The usual hand-written loop: on an error, ask again, at any spare, and keep appending."""
    from requests import RequestException

    method, body = ("POST", {**scene.body, "stream": True}) if scene.body else ("GET", None)
    text = ""
    for url in islice(cycle(urls), _NAIVE_TRIES):
        with (
            suppress(RequestException),
            session.request(method, url, json=body, stream=True, timeout=10) as response,
        ):
            for line in response.iter_lines():
                if line.startswith(b"data: ") and line != b"data: [DONE]":
                    data = line.removeprefix(b"data: ").decode()
                    text += _content(data) if body else data
            break
        text += CUT
    return text


def _content(chunk: str) -> str:
    return "".join(choice["delta"].get("content") or "" for choice in json.loads(chunk)["choices"])


def _is_right(text: str) -> bool:
    return text.replace(CUT, "") == TEXT


def _show(out: Output, title: str, naive: str, ours: str, how: str) -> None:
    out.write(f"\n{title}\n")
    for label, text in (("naive retry", naive), ("resumable", ours)):
        out.write(f" {'✓' if _is_right(text) else '✗'} {label:13}{text}\n")
    out.write(f"{'':16}({how})\n")
