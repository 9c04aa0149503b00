"""Checking webhooks and receipts. Neither needs the gateway."""

import json
from collections.abc import Mapping
from typing import Any

import jwt
from standardwebhooks.webhooks import Webhook, WebhookVerificationError

from .errors import NotVerified
from .types import SignedReceipt, WebhookPayload


def verify_webhook(secret: str, body: bytes | str, headers: Mapping[str, str]) -> WebhookPayload:
    """Give it the body exactly as it came. Returns the delivery."""
    try:
        payload: WebhookPayload = Webhook(secret).verify(body, dict(headers))
    except (WebhookVerificationError, ValueError) as error:
        raise NotVerified(str(error)) from error
    return payload


def verify_receipt(signed: SignedReceipt, keys: Mapping[str, Any]) -> dict[str, Any]:
    """`keys` is the gateway's /.well-known/jwks.json. Returns what was signed."""
    try:
        key = jwt.PyJWKSet.from_dict(dict(keys))[jwt.get_unverified_header(signed["jws"])["kid"]]
        receipt: dict[str, Any] = json.loads(jwt.PyJWS().decode(signed["jws"], key.key, ["EdDSA"]))
    except (jwt.PyJWTError, KeyError, ValueError) as error:
        raise NotVerified(f"The receipt's signature does not hold: {error}") from error
    if receipt != signed["receipt"]:
        raise NotVerified("The readable receipt is not what was signed.")
    return receipt
