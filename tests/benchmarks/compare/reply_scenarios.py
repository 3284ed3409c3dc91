"""A scripted model's reply, and what goes wrong with it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace

from resumable.testing import Cut, End, Failure, FakeModel, Fault, FlakyProxy, Reset, Stall


class RefusingModel(FakeModel):
    refusals: Mapping[int, int]

    def _answer(self, exchange):
        if status := self.refusals.get(exchange.number):
            exchange.respond(status, {"error": {"message": "No."}})
        else:
            super()._answer(exchange)


@dataclass(frozen=True)
class Scenario:
    """A true reply is the whole of one that the model began in answer to the original request."""

    name: str
    faults: Sequence[Fault] = ()
    temperature: float = 1
    """Above 0, each generation is worded differently."""
    model: Mapping = field(default_factory=dict)
    """Options of `FakeModel`."""
    refusals: Mapping[int, int] = field(default_factory=dict)
    """Statuses, by the request's number."""
    tools: bool = False

    def stage(self):
        model = RefusingModel(**self.model)
        model.refusals = self.refusals

        def truths():
            return [items(each) for each in model.generations if each.mode == "fresh"]

        return SimpleNamespace(url=FlakyProxy(model.url, self.faults).url, truths=truths)


def items(generation):
    calls = generation.choices[0].tool_calls
    return [*generation.text, *((call.name, call.text) for call in calls)]


CUT = [Cut(events=16)]
CALL = {"text": "", "tool_calls": [("book", {"from": "Oslo", "to": "Lima", "seats": 12})]}

SCENARIOS = [
    Scenario("No fault"),
    Scenario("The first request gets a 503", refusals={0: 503}),
    Scenario("Reset before any response", [Reset(bytes=0)]),
    Scenario("Cut before the first token", [Cut(events=1)]),
    Scenario("Cut in the text, at temperature 0", CUT, temperature=0),
    Scenario("Cut in the text, sampled", CUT),
    Scenario("Cut three times, sampled", CUT * 3),
    Scenario("The connection goes silent", [Stall(events=16)]),
    Scenario("A proxy ends the body tidily, in the text", [End(events=16)]),
    Scenario("An overloaded error inside the stream", model={"failures": {0: Failure(14)}}),
    Scenario("Cut inside a tool call", [Cut(events=6)], model=CALL, tools=True),
    Scenario(
        "A proxy ends the body tidily, inside a tool call", [End(events=6)], model=CALL, tools=True
    ),
    Scenario("Cut at temperature 0, but the rerun differs", CUT, 0, {"diverge": True}),
    Scenario("Cut; asked to go on, the model starts over", CUT, model={"continuation": "restart"}),
    Scenario("Cut; asked to go on, the model disobeys", CUT, model={"continuation": "disobey"}),
    Scenario("Cut in sampled text, with tools offered", CUT, tools=True),
    Scenario("A permanent error inside the stream", model={"failures": {0: Failure(14, False)}}),
    Scenario("Cut, then a 401", CUT, refusals=dict.fromkeys(range(1, 99), 401)),
    Scenario("Every response is cut at the same place", CUT * 99, temperature=0),
]
