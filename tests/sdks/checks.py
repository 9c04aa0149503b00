"""The Python SDK's promises. Usage: checks.py WEBHOOK, as JSON with its secret, body and headers."""

import asyncio
import contextlib
import json
import sys

import pydantic
from praxa_fabric import AsyncPraxa, CallFailed, Denied, NothingHappened, NotVerified, Praxa, Refused, tool

made = []


class Refund(pydantic.BaseModel):
    amount: float


@contextlib.contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind}")


@tool(timeout_seconds=30)
def refund(amount: float, fault: str = "") -> Refund:
    made.append(amount)
    if fault:
        raise NothingHappened("closed") if fault == "nothing" else OSError("secret")
    return Refund(amount=amount)


with Praxa() as praxa:
    guarded = praxa.guard(refund, key=lambda amount, fault: f"order é {amount}")
    assert guarded(1) == guarded(amount=1) == Refund(amount=1)
    with raises(Refused):
        guarded(1, "other arguments")
    with raises(Denied):
        guarded(5000)
    with raises(NothingHappened):
        guarded(2, "nothing")
    with raises(CallFailed):
        guarded(2, "nothing")
    with raises(OSError):
        guarded(3, "unknown")
    [doubt] = praxa.approvals()
    praxa.reconcile(doubt["runId"], doubt["toolCallId"], "happened", attempt=doubt["attempt"], result={"amount": 3})
    assert guarded(3, "unknown") == Refund(amount=3)
    events = list(praxa.events(doubt["runId"]))
    assert "secret" not in json.dumps(events) and not list(praxa.events(doubt["runId"], events[-1]["sequence"]))
    assert made == [1, 2, 3], made

    assert praxa.call("shop.lookup", {"amount": 1})["content"][0]["text"] == '{"amount":1}'
    with raises(TypeError):
        praxa.submit("x", polcy={"maxSteps": 1})
    signed, keys = praxa.receipt(doubt["runId"]), praxa.receipt_keys()
    assert praxa.verify_receipt(signed, keys)["mode"] == "call"
    for forged in [{"receipt": signed["receipt"] | {"subject": "x"}}, {"jws": signed["jws"][:-8] + "A" * 8}]:
        with raises(NotVerified):
            praxa.verify_receipt(signed | forged, keys)
    hook = json.loads(sys.argv[1])
    assert praxa.verify_webhook(**hook)["type"] == "response.final"
    with raises(NotVerified):
        praxa.verify_webhook(**hook | {"body": hook["body"] + " "})


async def main():
    @tool(read_only=True)
    async def peek(at: Refund) -> float:
        return at.amount

    async with AsyncPraxa() as praxa:
        steps = [[["peek", {"at": {"amount": 4}}], ["app.refund", {"amount": 60}], ["app.refund", {"amount": 61}]]]
        run = await praxa.run(
            json.dumps({"steps": steps}),
            tools=[peek, refund],
            on_approval=lambda call: call["arguments"]["amount"] == 60,
        )
        results = [event["result"] async for event in praxa.events(run["id"]) if event["type"] == "tool.completed"]
        assert (run["status"], made[3:], sorted(results, key=str)) == ("completed", [60], [4, {"amount": 60}]), results
        assert await praxa.guard(peek)(Refund(amount=5)) == 5


asyncio.run(main())
