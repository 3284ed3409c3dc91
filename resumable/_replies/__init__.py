"""Makes one reply out of as many generations as it takes.

    events -> Generation (parse) -> Joiner (verify the seam) -> HoldBack (release) -> Reply

`reader` moves each response along that path. After a failure, `planner` chooses the way back, and
`ledger` begins the next generation and keeps what outlives each.
"""
