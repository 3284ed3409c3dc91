"""Judges a chat body by the openai SDK's own types.

Pydantic would let unknown fields pass, and would not look inside an `Iterable`.
"""

import collections.abc
import functools
import types
from typing import Annotated, Literal, Union, get_args, get_origin

from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict


def is_chat_request(body):
    return _fits(body, CompletionCreateParamsStreaming)


@functools.cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _fits(value, kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return _fits(value, arguments[0])
    if origin in (Union, types.UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        fields = _fields(kind)
        required = {name for name, field in fields.items() if get_origin(field) is Required}
        shaped = isinstance(value, dict) and required <= value.keys() <= fields.keys()
        return shaped and all(_fits(value[name], fields[name]) for name in value)
    if origin is dict:
        return isinstance(value, dict)
    if (origin and issubclass(origin, collections.abc.Iterable)) or hasattr(origin, "index"):
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    return isinstance(value, (int, float) if kind is float else kind)
