"""Run tasks on Praxa Fabric, and put your own functions under its policy."""

from .client import AsyncPraxa
from .errors import CallFailed, Denied, NothingHappened, NotVerified, OutcomeUnknown, PraxaError, Refused, Unreachable
from .sync import Praxa
from .tools import current_call, tool
from .verify import verify_receipt, verify_webhook

__all__ = [
    "AsyncPraxa",
    "CallFailed",
    "Denied",
    "NotVerified",
    "NothingHappened",
    "OutcomeUnknown",
    "Praxa",
    "PraxaError",
    "Refused",
    "Unreachable",
    "current_call",
    "tool",
    "verify_receipt",
    "verify_webhook",
]
