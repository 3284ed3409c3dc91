"""Serve the `useChat` hook of the Vercel AI SDK, with its reconnect and a stop that works."""

from resumable.server.use_chat._chats import UseChat
from resumable.server.use_chat._messages import openai_messages

__all__ = ["UseChat", "openai_messages"]
