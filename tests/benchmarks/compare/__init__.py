"""The scoreboard: what each client makes of the same faults."""
