"""An MCP server whose streams can be resumed. Usage: python counting_mcp.py PORT"""

import itertools
import sys

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.streamable_http import EventMessage, EventStore


class History(EventStore):
    """Every event of every stream, in memory. Without a store the server sends no ids."""

    def __init__(self):
        self._numbers = itertools.count(1)
        self._streams = {}
        self._positions = {}

    async def store_event(self, stream_id, message):
        event_id = str(next(self._numbers))
        events = self._streams.setdefault(stream_id, [])
        events.append(EventMessage(message, event_id))
        self._positions[event_id] = (stream_id, len(events))
        return event_id

    async def replay_events_after(self, last_event_id, send_callback):
        if last_event_id not in self._positions:
            return None
        stream_id, position = self._positions[last_event_id]
        # Not a slice: events that are stored during the replay belong to it.
        for event in itertools.islice(self._streams[stream_id], position, None):
            if event.message is not None:  # A priming event has an id only.
                await send_callback(event)
        return stream_id


server = MCPServer("counter")


@server.tool()
async def count(n: int, ctx: Context, delay: float = 0.05) -> str:
    """Report progress from 1 to n."""
    for step in range(1, n + 1):
        await ctx.report_progress(step, n)
        await anyio.sleep(delay)
    return f"Counted to {n}."


if __name__ == "__main__":
    server.run(
        "streamable-http",
        host="127.0.0.1",
        port=int(sys.argv[1]),
        event_store=History(),
        retry_interval=50,
    )
