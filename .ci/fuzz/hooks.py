"""Signs schemathesis's requests in, and keeps the URLs that it makes up on loopback."""

import json
import os
from pathlib import Path
from typing import Any

import schemathesis
from check import fabric_schemas

DEV = json.loads(Path(os.environ["PRAXA_FUZZ_DEV"]).read_text())


def before_call(_context: Any, case: Any, _arguments: dict[str, Any]) -> None:
    token = DEV["operator_token" if case.path.startswith("/v1/admin/") else "api_key"]
    case.headers = {**(case.headers or {}), "Authorization": f"Bearer {token}"}
    if isinstance(case.body, dict) and ":" in str(case.body.get("url")):
        case.body["url"] = "http://127.0.0.1:1/"
    names_a_url = any(name in str(case.body) for name in ("image_url", "file_data", "file_url"))
    if case.path in ("/v1/chat/completions", "/v1/responses") and names_a_url:
        case.body = {}
    if isinstance(case.body, dict) and isinstance(case.body.get("waitSeconds"), int | float):
        case.body["waitSeconds"] = 0
    # Ids from earlier answers are tried too, and revoking this very key would end the test.
    if case.path == "/v1/keys/{id}":
        case.path_parameters = {"id": f"x{case.path_parameters.get('id')}"}


def before_load_schema(_context: Any, document: dict[str, Any]) -> None:
    """No event satisfies the published schemas as they stand, and they describe a frame's data, not the frame."""
    if "EventEnvelope" not in document["components"]["schemas"]:
        return
    document["components"]["schemas"] = fabric_schemas()
    for path, method in (("/v1/execute", "post"), ("/v1/runs/{id}/events", "get")):
        stream = document["paths"][path][method]["responses"]["200"]["content"]["text/event-stream"]
        data = {"type": "string", "contentMediaType": "application/json", "contentSchema": stream["schema"]}
        stream["schema"] = {"type": "object", "properties": {"data": data}}


schemathesis.hook(before_call)
schemathesis.hook(before_load_schema)
