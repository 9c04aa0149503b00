"""Submit a task, stream it with resume, and ask for each approval. It needs only Python's standard library.

PRAXA_URL=http://127.0.0.1:7420 PRAXA_API_KEY=... python3 submit.py "Refund 60 dollars of order 7"
"""

import json
import os
import sys
import time
import uuid
from collections.abc import Iterator
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]
TERMINAL = {"response.final", "request.failed", "request.cancelled"}


def call(path: str, body: Json | None = None, after: int = 0) -> Any:
    headers = {"Authorization": f"Bearer {os.environ['PRAXA_API_KEY']}", "Last-Event-ID": str(after)}
    data = json.dumps(body).encode() if body else None
    return urlopen(Request(os.environ["PRAXA_URL"] + path, data, headers), timeout=60)


def events(path: str) -> Iterator[Json]:
    after = 0
    while True:
        try:
            for line in call(path, after=after):
                if line.startswith(b"data: ") and line.endswith(b"\n"):
                    event = json.loads(line[6:])
                    after = event["sequence"]
                    yield event
                    if event["type"] in TERMINAL:
                        return
        except (OSError, HTTPException) as error:
            if isinstance(error, HTTPError) and error.code < 429:
                raise
        time.sleep(1)


def main(task: str) -> int:
    # With this key, sending the request again would return the same run.
    request = {"mode": "task", "task": {"input": task}, "idempotencyKey": str(uuid.uuid4())}
    links = json.load(call("/v1/execute", request))["links"]
    for event in events(links["events"]):
        if event["type"] == "text.delta":
            print(event["delta"], end="", flush=True)
        elif event["type"] == "retry":
            print("\n[starting again]")
        elif event["type"] == "approval.required":
            decision = "approved" if input(f"{event['summary']}\nApprove? [y/N] ") == "y" else "rejected"
            call(links["approve"], {"action_digest": event["approvalId"], "decision": decision})
    run = json.load(call(links["self"]))
    print(f"\n{run['status']}, ${run['usage']['billableAmountMicros'] / 1e6:.6f}")
    return int(run["status"] != "completed")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
