"""Makes one reply out of as many generations as it takes.

    bytes -> Body (decode) -> Generation (parse) -> Joiner (verify) -> HoldBack (release) -> Reply

`reader` moves each response along that path, and `ending` judges whether a generation is whole.
All that outlives a generation is in `state`. After a failure, `decide` chooses a step from a
snapshot of that state, and `recovery` takes it. Other clients come in through `handover`.
"""
