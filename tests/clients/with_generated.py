"""A client that openapi-python-client has made from /openapi.json."""

import json
import os
import time

from generated import AuthenticatedClient
from generated.api.approvals import approve_run, list_approvals
from generated.api.audit import get_receipt
from generated.api.runs import execute, get_run, list_runs
from generated.api.usage import get_usage
from generated.models import ApproveRequest, Decision, Problem, Status, TaskRequest

client = AuthenticatedClient(os.environ["PRAXA_URL"], os.environ["PRAXA_API_KEY"])


def until(status):
    for _ in range(600):
        if (run := get_run.sync(run_id, client=client)).status == status:
            return run
        time.sleep(0.1)
    raise AssertionError(run)


task = TaskRequest.from_dict({"mode": "task", "task": {"input": json.dumps({"steps": [[["refund", {"amount": 3}]]]})}})
run_id = str(execute.sync(client=client, body=task).id)
pending = until(Status.WAITING_APPROVAL).pending_approval
assert [str(item.to_dict()["runId"]) for item in list_approvals.sync(client=client).data] == [run_id]
decision = ApproveRequest(action_digest=pending.approval_id, decision=Decision.APPROVED)
assert approve_run.sync(run_id, client=client, body=decision).decision == "approved"
assert until(Status.COMPLETED).result.text == "done"
assert get_receipt.sync(run_id, client=client).receipt["outcome"] == "completed"
assert get_usage.sync(client=client).totals.billable_amount_micros == 30
assert [str(run.id) for run in list_runs.sync(client=client).data] == [run_id]
assert isinstance(get_run.sync("none", client=client), Problem)
