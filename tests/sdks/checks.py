"""The Python SDK's promises. Usage: checks.py WEBHOOK, as JSON with its secret, body and headers."""

import asyncio
import contextlib
import json
import os
import sys
from decimal import Decimal

import pydantic
from praxa_fabric import AsyncPraxa, CallFailed, Denied, NothingHappened, NotVerified, Praxa, PraxaError, Refused, tool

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


@tool(timeout_seconds=30, labels=["payment"])
def refund(amount: float, fault: str = "") -> Refund:
    made.append(amount)
    if fault:
        raise NothingHappened("closed") if fault == "nothing" else OSError("secret")
    return Refund(amount=amount)


def write_twice(amount: Decimal, secret: pydantic.SecretStr, connection: object):
    yield from [amount * 2, secret.get_secret_value(), connection]


unused = Praxa()
if not (child := os.fork()):
    os._exit(unused.me()["subject"] == "")
assert os.waitpid(child, 0)[1] == 0

with Praxa() as praxa:
    given = Decimal(10), pydantic.SecretStr("hunter2"), object()
    with raises(TypeError):
        praxa.guard(write_twice)(*given)
    assert praxa.guard(tool(read_only=True)(write_twice), ignore=["connection"])(*given) == [20, "hunter2", given[2]]
    assert praxa.limit("a/day", "owner&")["left"] == 1_000_000
    assert len(praxa.guard(tool(name="huge", read_only=True)(lambda: "x" * 20_000_000), key=lambda: 1)()) == 20_000_000
    assert praxa.guard(tool(name="huge", read_only=True)(lambda: 1 / 0), key=lambda: 1)()

    with raises(NothingHappened):
        praxa.guard(tool(name="refund")(lambda amount: praxa.guard(refund)(amount, "nothing")))(9)
    [doubt] = praxa.approvals()
    praxa.reconcile(doubt["runId"], doubt["toolCallId"], "happened", attempt=doubt["attempt"])
    assert praxa.calls(doubt["runId"])[0]["reconciliations"][0]["by"] == praxa.me()["subject"]
    made.clear()

    key = praxa.request("POST", "/v1/keys", {"name": "n", "subject": "blind", "scopes": ["execute:write"]})["key"]
    with Praxa(api_key=key) as blind, raises(PraxaError):
        blind.call("shop.refund", {"amount": 1})
    assert all(run["subject"] != "blind" for run in praxa.request("GET", "/v1/runs")["data"])
    with raises(PraxaError):
        praxa.submit("x", idempotency_key="Zoë")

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

        @tool(read_only=True)
        async def slow() -> int:
            impatient.cancel()
            await asyncio.sleep(0.1)
            return 6

        order = Refund(amount=7)
        asking = asyncio.ensure_future(praxa.guard(peek)(order))
        await asyncio.sleep(0)
        order.amount = 900
        with raises(NothingHappened):
            await asking

        guarded = praxa.guard(slow, key=lambda: 1)
        impatient = asyncio.ensure_future(guarded())
        await asyncio.wait([impatient])
        assert impatient.cancelled() and await guarded() == 6

        steps = [[["praxa.ask", {"question": "Which?"}]]]
        run = await praxa.run(json.dumps({"steps": steps}), on_question=lambda asked: asked["question"] + " Nine.")
        assert (await praxa.calls(run["id"]))[0]["questions"][0]["answer"]["reason"] == "Which? Nine."
        assert (
            "Nine" in (await praxa.step_request(run["id"], len(await praxa.steps(run["id"]))))["transcript"][-1]["text"]
        )
        assert (await praxa.wait((await praxa.fork(run["id"], {"step": 1}))["id"]))["rehearsal"]
        assert (await praxa.export_case(run["id"]))["calls"][0]["tool"] == "praxa.ask"
        evaluation = (await praxa.submit_eval({"runs": {"limit": 1}, "maxCostMicros": 1_000_000}))["id"]
        assert (await praxa.wait_eval(evaluation))["cases"]["unchanged"] == 1
        assert (await praxa.eval_cases(evaluation))[0]["id"] == run["id"]
        file = await praxa.upload("é & b.csv", b"K\xe4se;4,50")
        await praxa.put_collection("python", {"fileIds": [file["id"]]})
        assert (await praxa.wait_collection("python"))["files"][0]["name"] == "é & b.csv"
        assert (await praxa.search("python", "käse"))["data"][0]["text"] == "Käse;4,50"
        await praxa.delete_collection("python")
        await praxa.request("POST", "/v1/memories", {"scope": "user", "scopeId": "a/python", "text": "t"})
        assert (await praxa.erase_user("a/python"))["memories"] == 1

        @tool(name="refund")
        def lowered(amount: int, fee: Decimal, connection: object) -> list:
            return [amount, fee, connection is praxa]

        asking = asyncio.ensure_future(praxa.guard(lowered, ignore=["connection"])(600, Decimal(5), praxa))
        while not (waiting := await praxa.approvals()):
            await asyncio.sleep(0.1)
        assert (await praxa.asking_run(waiting[0]["approvalId"]))["runId"] == waiting[0]["runId"]
        await praxa.decide(waiting[0]["approvalId"], "approved", arguments={"amount": 70, "fee": "0.10"})
        assert await asking == [70, Decimal("0.10"), True]

        await praxa.put_budget("py", {"capMicros": 5_000_000})
        request = {"task": {"instructions": "Answer."}, "policy": {"budgetId": "py", "maxCostMicros": 10_000}}
        items = [{"input": {"say": str(n)}} for n in range(201)]
        batch = (await praxa.submit_batch({"request": request, "items": items, "maxCostMicros": 0, "concurrency": 32}))[
            "id"
        ]
        assert (await praxa.wait_batch(batch))["counts"]["skipped"] == 201
        await praxa.retry_batch(batch, {"skipped": True, "maxCostMicros": 1_000_000})
        await praxa.wait_batch(batch)
        assert [
            {"input": {"say": it["result"]["text"]}} for it in await praxa.batch_results(batch, "completed")
        ] == items
        with raises(Refused):
            await praxa.cancel_batch(batch)
        assert (await praxa.budget("py"))["spentMicros"] == 201 * 15
        await praxa.put_schedule("py", {"cron": "0 7 29 2 *", "request": request})
        assert (await praxa.pause_schedule("py"))["paused"] and (await praxa.trigger_schedule("py"))[
            "status"
        ] == "started"
        assert len((await praxa.schedule("py"))["firings"]) == 1
        await praxa.delete_schedule("py")


asyncio.run(main())
