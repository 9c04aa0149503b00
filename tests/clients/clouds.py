"""Stands in for three clouds on loopback, and compares our requests with their libraries'. Usage: clouds.py PRAXA

Every source of credentials is pointed here, or switched off.
"""

import base64
import contextlib
import json
import os
import struct
import subprocess
import sys
import tempfile
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import anthropic
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

CLAUDE, ARN = "claude-sonnet-5-5", "arn:aws:bedrock:eu-west-1:1:application-inference-profile/abc"
ROLE = Credentials("ASIAROLE", "role-secret", "role-session")
TOKENS = {
    "/aws": {
        "AccessKeyId": ROLE.access_key,
        "SecretAccessKey": ROLE.secret_key,
        "Token": ROLE.token,
        "Expiration": "2100-01-01T00:00:00Z",
    },
    "/entra": {"access_token": "entra-token", "expires_on": "4102444800", "token_type": "Bearer", "resource": "r"},
    "/computeMetadata": {"access_token": "google-token", "expires_in": 3600, "token_type": "Bearer"},
}
asked, fetched = [], []
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def frames(path, has_called):
    if path.endswith("/chat/completions"):
        call = {"index": 0, "id": "c", "function": {"name": "look_up_order", "arguments": "{}"}}
        delta = {"content": "A kettle."} if has_called else {"tool_calls": [call]}
        return [{"choices": [{"delta": delta, "finish_reason": "stop"}]}]
    call = {"type": "tool_use", "id": "c", "name": "look_up_order", "input": {}}
    block = {"type": "text", "text": "A kettle."} if has_called else call
    return [{"type": "content_block_start", "index": 0, "content_block": block}, {"type": "message_stop"}]


def binary(frame):
    named = {b":message-type": b"event", b":event-type": b"chunk"}
    headers = b"".join(struct.pack(f">B{len(k)}sBH", len(k), k, 7, len(v)) + v for k, v in named.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(frame).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


class Cloud(BaseHTTPRequestHandler):
    def answer(self, kind, body):
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("metadata-flavor", "Google")
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        fetched.append(self.path)
        token = next(token for start, token in TOKENS.items() if self.path.startswith(start))
        self.answer("application/json", json.dumps(token).encode())

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        asked.append((self.path, self.headers, body))
        reply = frames(self.path, b"One kettle" in body)
        if self.path.endswith("response-stream"):
            self.answer("application/vnd.amazon.eventstream", b"".join(map(binary, reply)))
        else:
            events = (f"event: {each.get('type')}\ndata: {json.dumps(each)}\n\n" for each in reply)
            self.answer("text/event-stream", "".join(events).encode())

    def log_message(self, *_):
        pass


server = ThreadingHTTPServer(("127.0.0.1", 0), Cloud)
threading.Thread(target=server.serve_forever, daemon=True).start()
HERE = f"http://127.0.0.1:{server.server_port}"


def ours(provider, name=CLAUDE, **variables):
    with tempfile.TemporaryDirectory() as home:
        model = f"[models.m]\nprovider = 'p'\nname = '{name}'\ninput_usd_per_mtok = 1\noutput_usd_per_mtok = 1"
        Path(home, "praxa.toml").write_text(f"[providers.p]\n{provider.replace('; ', chr(10))}\n{model}")
        sources = {
            "HOME": home,
            "KEY": "the-key",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{HERE}/aws",
            "GCE_METADATA_HOST": HERE.removeprefix("http://"),
            "IDENTITY_ENDPOINT": f"{HERE}/entra",
            "IDENTITY_HEADER": "h",
        }
        subprocess.run([sys.argv[1], "check", "--live"], cwd=home, env=sources | variables, check=True)
    return asked[-1]


def theirs(client, name=CLAUDE):
    with contextlib.closing(client):
        messages = [{"role": "user", "content": "Hello."}]
        # The library reads this server's stream too, so that is as the cloud's would be.
        assert len(list(client.messages.create(model=name, max_tokens=1, messages=messages, stream=True))) == 2
    return asked[-1]


def alike(one, other, *headers):
    def envelope(path, sent, body):
        members = json.loads(body).keys() & {"model", "stream", "anthropic_version"}
        return path, members, [sent[name] for name in headers]

    assert envelope(*one) == envelope(*other), (envelope(*one), envelope(*other))


def check_signature(request, credentials, service):
    path, headers, body = request
    names = headers["authorization"].split("SignedHeaders=")[1].split(",")[0].split(";")
    assert "host" in names and headers["x-amz-security-token"] == credentials.token
    # It hashes the body itself.
    unhashed = AWSRequest("POST", HERE + path, data=body)
    signer = SigV4Auth(credentials, service, "eu-west-1")
    assert headers["x-amz-content-sha256"] == signer.payload(unhashed)
    copy = AWSRequest("POST", HERE + path, {name: headers[name] for name in names}, body)
    copy.context["timestamp"] = headers["x-amz-date"]
    signature = signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)
    assert (
        headers["authorization"].endswith(f"Signature={signature}") and signer.scope(copy) in headers["authorization"]
    )


at = f"base_url = '{HERE}'"
vertex = f"host = 'vertex'; project = 'acme'; region = 'eu'; {at}"
client = anthropic.AnthropicVertex(project_id="acme", region="eu", access_token="google-token", base_url=f"{HERE}/v1")
alike(ours(f"kind = 'anthropic'; {vertex}"), theirs(client), "authorization")
assert ours(f"kind = 'openai'; {vertex}")[0] == "/v1/projects/acme/locations/eu/endpoints/openapi/chat/completions"

keys = {"aws_access_key": "AKIAUSER", "aws_secret_key": "user-secret", "aws_region": "eu-west-1"}
bedrock = f"kind = 'anthropic'; host = 'bedrock'; region = 'eu-west-1'; {at}"
request = ours(bedrock, ARN)
alike(request, theirs(anthropic.AnthropicBedrock(base_url=HERE, **keys), ARN))
check_signature(request, ROLE, "bedrock")
alike(
    ours(f"{bedrock}; api_key_env = 'KEY'"),
    theirs(anthropic.AnthropicBedrock(base_url=HERE, api_key="the-key", aws_region="eu-west-1")),
    "authorization",
)
request = ours(
    bedrock.replace("bedrock", "bedrock-mantle"), AWS_ACCESS_KEY_ID="AKIAUSER", AWS_SECRET_ACCESS_KEY="user-secret"
)
alike(request, theirs(anthropic.AnthropicBedrockMantle(base_url=f"{HERE}/anthropic", **keys)))
check_signature(request, Credentials("AKIAUSER", "user-secret"), "bedrock-mantle")

foundry = f"kind = 'anthropic'; host = 'azure'; {at}"
client = anthropic.AnthropicFoundry(base_url=f"{HERE}/anthropic", azure_ad_token_provider=lambda: "entra-token")
alike(ours(foundry), theirs(client), "authorization", "x-api-key")
assert "ai.azure.com" in fetched[-1]
client = anthropic.AnthropicFoundry(base_url=f"{HERE}/anthropic", api_key="the-key")
alike(ours(f"{foundry}; api_key_env = 'KEY'"), theirs(client), "authorization", "x-api-key")
for given in ("", "/openai", "/openai/v1/"):
    path, headers, _ = ours(f"kind = 'openai'; host = 'azure'; base_url = '{HERE}{given}'; api_key_env = 'KEY'")
    assert (path, headers["api-key"], headers["authorization"]) == ("/openai/v1/chat/completions", "the-key", None)
assert ours(f"kind = 'openai'; {at}; api_key_env = 'KEY'; api_key_header = 'X-Gate'")[1]["x-gate"] == "the-key"
