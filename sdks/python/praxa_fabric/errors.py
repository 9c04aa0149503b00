from typing import Any

from .types import Problem, RunResource


class PraxaError(Exception):
    pass


class Refused(PraxaError):
    """The gateway answered with an error."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem, self.status, self.code = problem, problem["status"], problem["code"]

    def __str__(self) -> str:
        return f"{self.problem['detail']} ({self.code})"


class Unreachable(PraxaError):
    """The gateway stayed away. The request may have taken effect, so repeat it with the same key."""


class NotVerified(PraxaError):
    """A webhook or a receipt is not what its signature covers."""


class NothingHappened(Exception):
    """Raise it from a function that has certainly changed nothing. Any other exception leaves a write in doubt."""


class CallFailed(PraxaError):
    """A call's run ended without a result."""

    def __init__(self, run: RunResource) -> None:
        super().__init__(run)
        self.run = run

    def __str__(self) -> str:
        failure = self.run.get("failure")
        return failure["message"] if failure else "The call was cancelled."


class Denied(CallFailed):
    """Policy denied the call, or a person rejected it."""


class OutcomeUnknown(CallFailed):
    """The call may have taken effect, and nobody said whether it did."""


def value_of(run: RunResource) -> Any:
    if run["status"] == "completed":
        result = run.get("result")
        return result.get("value") if result else None
    if run.get("outcome") == "outcome_unknown":
        raise OutcomeUnknown(run)
    failure = run.get("failure")
    raise Denied(run) if failure and failure["code"] == "authorization_failed" else CallFailed(run)
