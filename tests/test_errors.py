"""Advice is data, which the library spells as Python and the command as flags."""

import copy
import pickle

from resumable.errors import Advice, NotResumableError

LIVE = Advice("it is a live feed", "strategy=Rejoin()")
CLOSES = Advice("closing is how it ends", "until=Until.EOF")


def test_message_is_the_problem_and_then_each_advice_once():
    error = NotResumableError("It was cut.").advise(LIVE).advise(CLOSES, LIVE)
    assert (error.problem, error.advice) == ("It was cut.", (LIVE, CLOSES))
    assert str(error) == (
        "It was cut. If it is a live feed, pass strategy=Rejoin(). "
        "If closing is how it ends, pass until=Until.EOF."
    )


def test_advice_survives_a_copy_and_a_pickle():
    error = NotResumableError("It was cut.").advise(LIVE)
    assert str(copy.copy(error)) == str(pickle.loads(pickle.dumps(error))) == str(error)
