"""What each stream holds. The server sends it and the client checks it, from the seed alone."""

import json
import random
from zlib import crc32

ORDER = "Soak-Order"
"""The header in which a request says what to serve, and how to break it."""
SPARE = "/spare"
"""What the path of a fallback begins with."""
REASONING = "They ask for a story, so I will tell a short one."
CALLS = [("weather", {"at": "Ålesund", "days": 3}), ("time", {})]

_POOL = random.Random(0).randbytes(2_000_000)


def record(case, n, version=0):
    """The data of one event. Some take several lines."""
    text = "Zoë 折り鶴 🌲" * (n % 4)
    value = {"case": case, "n": n, "version": version, "text": text}
    return json.dumps(value, ensure_ascii=False, indent=0 if n % 7 == 0 else None)


def line(case, n, version=0):
    return record(case, n, version).replace("\n", "")


def event_id(style, n):
    return f"{crc32(b'%d' % n):x}_{n}" if style == "opaque" else str(n)


def block(case, style, n, version=0):
    """Event number `n` on the wire."""
    if style == "ndjson":
        return f"{line(case, n, version)}\n".encode()
    lines = [": ping"] * (n % 11 == 0)
    lines += [] if style == "bare" else [f"id: {event_id(style, n)}"]
    lines += [f"data: {part}" for part in record(case, n, version).split("\n")]
    newline = "\r\n" if case % 3 == 0 else "\n"
    return (newline.join(lines) + newline * 2).encode()


def file(case, size, version):
    """Versions differ from their first byte on, and every other one keeps the size."""
    start = (case * 7919 + version * 100_003) % (len(_POOL) - size - 1000)
    return _POOL[start : start + size + version // 2 * 100]
