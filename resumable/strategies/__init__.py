"""Strategies: what to ask for after a cut, and which arriving items are new. None does I/O."""
