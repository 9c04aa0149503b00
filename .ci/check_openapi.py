"""Usage: check_openapi.py RELEASED CURRENT. Fails if a program written against the released document could break."""

import copy
import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]
# A request that was within these must still be.
CEILINGS = ("maxLength", "maxItems", "maxProperties", "maximum")
FLOORS = ("minLength", "minItems", "minProperties", "minimum")


def resolve(document: Json, schema: Json) -> Json:
    return document["components"]["schemas"][schema["$ref"].rsplit("/", 1)[1]] if "$ref" in schema else schema


def types(schema: Json) -> set[str]:
    named = schema.get("type", [])
    return {named} if isinstance(named, str) else set(named)


class Comparison:
    def __init__(self, released: Json, current: Json) -> None:
        self.released, self.current = released, current

    def breaks(self) -> Iterator[str]:
        for path, operations in self.released["paths"].items():
            for method, old in operations.items():
                new = self.current["paths"].get(path, {}).get(method)
                faults = self.operation(old, new) if new else iter(["is gone"])
                yield from (f"{method.upper()} {path}: {fault}" for fault in faults)

    def operation(self, old: Json, new: Json) -> Iterator[str]:
        yield from (f"its {member} changed" for member in ("security", "operationId") if old[member] != new[member])
        yield from self.schema("parameters", parameters(old), parameters(new), is_sent=True)
        yield from self.bodies("request", old.get("requestBody", {}), new.get("requestBody", {}), is_sent=True)
        if new.get("requestBody", {}).get("required") and not old.get("requestBody", {}).get("required"):
            yield "it now needs a body"
        for status, response in old["responses"].items():
            if status not in new["responses"]:
                yield f"it no longer answers {status}"
            else:
                yield from self.bodies(status, response, new["responses"][status], is_sent=False)

    def bodies(self, where: str, old: Json, new: Json, is_sent: bool) -> Iterator[str]:
        for media_type, body in old.get("content", {}).items():
            kept = new.get("content", {}).get(media_type)
            if kept is None:
                yield f"{where} {media_type} is gone"
            else:
                yield from self.schema(where, body.get("schema", {}), kept.get("schema", {}), is_sent)

    def schema(self, where: str, old: Json, new: Json, is_sent: bool) -> Iterator[str]:
        old, new = resolve(self.released, old), resolve(self.current, new)
        if "oneOf" in old:
            for number, choice in enumerate(old["oneOf"]):
                if all(any(self.schema(where, choice, each, is_sent)) for each in new.get("oneOf", [new])):
                    yield f"{where}: choice {number} is gone or changed"
            return
        if not (types(old) <= types(new) or not types(new) if is_sent else types(new) == types(old)):
            yield f"{where} changed its type"
        if "enum" in new and not set(old.get("enum", [None])) <= set(new["enum"]):
            yield f"{where} lost a value"
        before, after = set(old.get("required", [])), set(new.get("required", []))
        for name in after - before if is_sent else before - after:
            yield f"{where}.{name} is now {'required' if is_sent else 'optional'}"
        if is_sent:
            yield from (f"{where} has a lower {x}" for x in CEILINGS if x in new and new[x] < old.get(x, float("inf")))
            yield from (f"{where} has a higher {x}" for x in FLOORS if x in new and new[x] > old.get(x, float("-inf")))
        for name, member in old.get("properties", {}).items():
            if name not in new.get("properties", {}):
                yield f"{where}.{name} is gone"
            else:
                yield from self.schema(f"{where}.{name}", member, new["properties"][name], is_sent)
        for inner in ("items", "additionalProperties", "contentSchema"):
            if isinstance(old.get(inner), dict):
                yield from self.schema(f"{where}[]", old[inner], new.get(inner) or {}, is_sent)


def parameters(operation: Json) -> Json:
    listed = operation.get("parameters", [])
    return {
        "properties": {each["name"]: each["schema"] for each in listed},
        "required": [each["name"] for each in listed if each.get("required")],
    }


def check_that_breaks_are_seen(document: Json) -> None:
    changes: list[Callable[[Json, Json], object]] = [
        lambda paths, _: paths.pop("/v1/usage"),
        lambda _, schemas: schemas["RunResource"]["properties"].pop("status"),
        lambda _, schemas: schemas["KeyRequest"]["required"].append("expiresAt"),
        lambda _, schemas: schemas["Event"]["oneOf"].pop(),
        lambda _, schemas: schemas["Status"]["enum"].pop(),
    ]
    for number, change in enumerate(changes):
        changed = copy.deepcopy(document)
        change(changed["paths"], changed["components"]["schemas"])
        if not any(Comparison(document, changed).breaks()):
            sys.exit(f"Breaking change {number} was not seen.")


def main() -> None:
    released, current = (json.loads(Path(name).read_text()) for name in sys.argv[1:])
    check_that_breaks_are_seen(released)
    if breaks := list(Comparison(released, current).breaks()):
        sys.exit("\n".join(breaks))


main()
