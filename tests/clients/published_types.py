"""Holds request bodies to the providers' own types. Usage: published_types.py KIND, with a JSON list on standard input.

Unlike the SDKs and Pydantic, it refuses a member that a type does not have.
"""

import collections.abc
import json
import sys
import types
import typing

import typing_extensions as extensions
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

TYPES = {
    "anthropic": MessageCreateParamsStreaming,
    "openai": CompletionCreateParamsStreaming,
    "openai-responses": ResponseCreateParamsStreaming,
}
# Other servers' own, which go back only to the server that sent them.
FOREIGN = {"reasoning_content"}
if sys.argv[1] == "anthropic":
    # The types are of API version 2026-10-21, which has dropped this. We speak 2023-06-01.
    FOREIGN = {"temperature"}


def faults(value, kind, path):
    origin, arguments = extensions.get_origin(kind), extensions.get_args(kind)
    if origin in (extensions.Required, extensions.NotRequired, extensions.Annotated):
        return faults(value, arguments[0], path)
    if hasattr(kind, "__value__"):
        return faults(value, kind.__value__, path)
    if origin in (typing.Union, types.UnionType):
        return min((faults(value, each, path) for each in arguments), key=len)
    if extensions.is_typeddict(kind) and isinstance(value, dict):
        members = extensions.get_type_hints(kind, include_extras=True)
        required = {name for name, each in members.items() if extensions.get_origin(each) is extensions.Required}
        found = [f"{path}.{name} is missing" for name in required - value.keys()]
        if getattr(kind, "__extra_items__", None) is not object:
            found += [f"{path}.{name} is unknown" for name in value.keys() - members.keys() - FOREIGN]
        known = value.keys() & members.keys()
        return found + [fault for name in known for fault in faults(value[name], members[name], f"{path}.{name}")]
    if isinstance(value, list) and (
        origin in (list, collections.abc.Iterable, collections.abc.Sequence) or "SequenceNotStr" in str(origin)
    ):
        return [fault for at, each in enumerate(value) for fault in faults(each, arguments[0], f"{path}.{at}")]
    if origin in (typing.Literal, extensions.Literal):
        fits = value in arguments
    elif origin is dict:
        fits = isinstance(value, dict)
    else:
        fits = kind in (object, type(value)) or (kind is float and type(value) is int)
    return [] if fits else [f"{path} is no {str(kind)[:80]}"]


kind, bodies = TYPES[sys.argv[1]], json.load(sys.stdin)
for spoilt in ({"misspelt": 1}, {"stream": "yes"}):
    assert faults(bodies[0] | spoilt, kind, "") != faults(bodies[0], kind, ""), f"it does not notice {spoilt}"
found = [fault for at, body in enumerate(bodies) for fault in faults(body, kind, str(at))]
sys.exit("\n".join(found) or None)
