"""Makes one reply out of as many generations as it takes.

    events -> Generation (parse) -> Joiner (verify the seam) -> HoldBack (release) -> Reply

`reader` moves each response along that path, and `ending` judges whether a generation is whole.
After a failure, `recovery` picks the endpoint, asks the strategy for the next step and takes it.
`generations` begins each generation, and keeps what outlives it.
"""
