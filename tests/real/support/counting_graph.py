"""A LangGraph graph that counts to `to`, and fails there if it is told to."""

import asyncio
from typing import TypedDict

from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph


class Task(TypedDict, total=False):
    to: int
    fail: bool


async def count(task):
    write = get_stream_writer()
    for n in range(1, task["to"] + 1):
        write({"n": n})
        await asyncio.sleep(0.02)
    if task.get("fail"):
        raise ValueError("The count went wrong.")
    return {}


graph = StateGraph(Task).add_node(count).add_edge(START, "count").compile()
