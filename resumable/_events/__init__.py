"""Streams of events: reading them, finding their end, and dropping what a server repeats."""
