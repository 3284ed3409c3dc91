"""Cases of events, from a plain server and from the relay."""

import resumable
from tests.benchmarks.soak import content
from tests.benchmarks.soak.script import check

STYLES = {
    "counter": {},
    "opaque": {},
    "bare": {"strategy": resumable.Restart()},
    "ndjson": {
        "strategy": resumable.Cursor(position="n", query="after"),
        # Without a marker, a tidy end between two lines is the end.
        "until": lambda event: "last" in event.json(),
    },
}
DEAD_ENDS = {
    "gap": ({"back": -3}, resumable.GapError),
    "rewritten": ({"back": 3, "version": 1}, resumable.DivergedError),
    "expired": ({"status": 410}, resumable.ExpiredError),
    "forbidden": ({"status": 403}, resumable.HTTPStatusError),
    "no ids": ({}, resumable.NotResumableError),
}


def events(client, url, script, directory):
    dice, case, taken = script.dice, script.setting["case"], 0
    style = script.name = dice.choices(list(STYLES), [5, 3, 1, 2])[0]
    options, last, rounds = STYLES[style], {}, dice.randint(4, 24)
    # Some are longer than the duplicate guard's window.
    size = 2500 if style != "bare" and script.chance(0.02) else dice.randint(150, 300)
    if script.chance(0.1):
        script.name = dice.choice(list(DEAD_ENDS))
        last, script.expected = DEAD_ENDS[script.name]
        style, options = "bare" if script.name == "no ids" else "counter", {}
    script.setting |= {"style": style, "size": size}
    step = size // (rounds + 2)

    def replay():
        return {"back": dice.choice([1, 2, dice.randint(3, 40), size])}

    def after_new_events():
        order = replay() if script.chance(0.15) else {}
        first = 1 if style == "bare" else max(0, taken - order.get("back", 0)) + 1
        numbers = range(first, taken + dice.randint(4, step) + 2)
        *whole, torn = (len(content.block(case, style, n)) for n in numbers)
        return order | script.fault(body_bytes=sum(whole) + dice.randrange(torn))

    def orders():
        if script.name == "no ids":
            yield after_new_events()
            return
        for _ in range(rounds):
            yield from script.setbacks(lambda: replay() | script.fault(events=dice.randint(1, 3)))
            yield after_new_events()
            if taken > size - 2 * step - 30:
                break
        yield last

    dropped_at = dice.randint(1, size) if not script.expected and script.chance(0.05) else None
    written = content.line if style == "ndjson" else content.record
    for event in client.events(url, **options, **script.follow(orders())):
        taken += 1
        check(event.data == written(case, taken), f"Event {taken} is {event.data!r}.")
        if taken == dropped_at:
            return  # With no `close`: dropping the stream must free its connection.
    check(taken == size, f"Ended after {taken} of {size} events.")


def relay(client, url, script, directory):
    dice, case, taken = script.dice, script.setting["case"], 0
    chat, size, store = script.chance(0.3), dice.randint(40, 120), dice.choice(["memory", "sqlite"])
    fails_at = dice.randint(1, size) if script.chance(0.1) else None
    unanswered = not chat and not fails_at and script.chance(0.05)
    script.name = f"{'reply' if chat else 'events'} on {store}"
    script.setting |= {"chat": chat, "size": size, "store": store, "fails_at": fails_at}
    if fails_at or unanswered:
        script.expected = resumable.ProviderError if fails_at else resumable.NotResumableError

    def orders():
        # A POST that is cut in its headers may have started a job, and nothing says whose.
        yield from [script.head_fault()] if unanswered else script.refusals()
        while taken < size - 10:
            yield script.fault(events=dice.randint(1, 8))
            yield from script.setbacks()

    options = {"json": {"messages": [], "temperature": 1}, **script.follow(orders())}
    if chat:
        stream = client.generate(f"{url}/v1/chat/completions", **options)
    else:
        stream = client.events(url, **options)
    try:
        for item in stream:
            taken += 1
            text = item if chat else item.data
            check(text == content.record(case, taken), f"Item {taken} is {text!r}.")
    except resumable.ProviderError:
        check(taken + 1 == fails_at, f"Failed after {taken} items, not before {fails_at}.")
        raise
    check(taken == size, f"Ended after {taken} of {size} items.")
