"""The official Python package, unchanged. The task is the stand-in model's script."""

import json
import os
import re

import httpx
import openai
import pydantic

client = openai.OpenAI()
fabric = httpx.Client(base_url=os.environ["PRAXA_URL"], headers={"authorization": f"Bearer {client.api_key}"})


def script(**members):
    return [{"role": "system", "content": "Be brief."}, {"role": "user", "content": json.dumps(members)}]


def refusal(kind, **request):
    try:
        client.chat.completions.create(**{"model": "default", "messages": script(), **request})
    except kind as error:
        return error
    raise AssertionError(f"{request} was accepted")


listed = {model.id: model.owned_by for model in client.models.list()}
assert listed == {"default": "lane", "main": "model", "claude": "model", "clerk": "agent"}, listed
assert client.models.retrieve("clerk").id == "clerk"

raw = client.chat.completions.with_raw_response.create(model="clerk", messages=script(say="hello there"))
whole, run = raw.parse(), raw.headers["x-praxa-run-id"]
assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("hello there", "stop"), whole
assert (whole.usage.prompt_tokens, whole.usage.total_tokens) == (10, 15)
receipt = fabric.get(f"/v1/runs/{run}/receipt").json()["receipt"]
assert (receipt["agent"]["id"], receipt["usage"]["billableAmountMicros"]) == ("clerk", 15), receipt


class Order(pydantic.BaseModel):
    item: str


parsed = client.chat.completions.parse(model="main", messages=script(say='{"item": "mug"}'), response_format=Order)
assert parsed.choices[0].message.parsed == Order(item="mug")

refund = script(steps=[[["refund", {"amount": 60}]]], say="refunded")
text, usage = "", None
for chunk in client.chat.completions.create(
    model="default", messages=refund, stream=True, stream_options={"include_usage": True}
):
    usage = chunk.usage or usage
    text += "".join(choice.delta.content or "" for choice in chunk.choices)
    if getattr(chunk, "praxa", None):
        path = f"/v1/runs/{re.search(r'/console#/runs/([0-9a-f-]+)', text)[1]}"
        digest = fabric.get(path).json()["pendingApproval"]["approvalId"]
        fabric.post(f"{path}/approve", json={"action_digest": digest, "decision": "approved"}).raise_for_status()
assert text.endswith("\n\nrefunded") and usage.total_tokens == 30, (text, usage)

parked = client.chat.completions.create(model="default", messages=refund)
assert parked.praxa["status"] == "waiting_approval" and parked.praxa["url"] in parked.choices[0].message.content

# A chat UI adds tools of its own to every chat.
tool = {"type": "function", "function": {"name": "f", "parameters": {}}}
greeted = client.chat.completions.create(model="default", messages=[{"role": "user", "content": "hi"}], tools=[tool])
assert greeted.choices[0].message.content == "done"

with client.responses.stream(
    model="default",
    input=script(steps=[[["f", {"a": 1}]]]),
    tools=[{"type": "function", "name": "f", "parameters": {}, "strict": False}],
) as stream:
    called = stream.get_final_response()
assert [(item.name, item.arguments) for item in called.output] == [("f", '{"a":1}')], called
assert (
    client.responses.parse(model="main", input=script(say='{"item": "mug"}'), text_format=Order).output_parsed.item
    == "mug"
)

assert refusal(openai.BadRequestError, tools=[{"type": "custom", "custom": {"name": "f"}}]).param == "tools.0"
assert refusal(openai.BadRequestError, n=2).param == "n"
assert refusal(openai.BadRequestError, model="claude", seed=1).param == "seed"
assert refusal(openai.NotFoundError, model="gpt-0").code == "model_not_found"
assert refusal(openai.AuthenticationError, extra_headers={"Authorization": "Bearer x"}).code == "invalid_api_key"
# An answer that never fits is a failed run, which the client must not send again.
refusal(openai.InternalServerError, response_format={"type": "json_object"})
assert len(fabric.get("/v1/runs", params={"status": "failed"}).json()["data"]) == 1
