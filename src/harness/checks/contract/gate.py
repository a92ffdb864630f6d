"""The contract as a gate: what a check yields instead of running on a broken backend."""

from dataclasses import replace

from ....core.results import Result, Status
from ....core.settings.options import GENERATED, Suite
from ....core.text import one_line
from ....reference.family import family_of
from ...session import Session
from ...workers.runner import Runner
from .rules import applies, blocking_break, is_blocked


class Blocked(Exception):
    def __init__(self, result: Result | None) -> None:
        self.result = result  # None: the check would have had no row


def pass_gate(session: Session, runner: Runner, suite: str, subject: str) -> None:
    """Raise Blocked if the contract is broken. Only one row of the run gets the cause."""
    if not (cause := blocking_break(session, runner)):
        return
    if suite == Suite.CONTRACT:
        runner.block_explained = True
        if not is_blocked(subject, cause):
            return
        if not applies(runner, subject):
            raise Blocked(None)
    if suite in GENERATED and family_of(subject).name not in runner.families:
        raise Blocked(None)
    message = f"it breaks the contract ({cause.subject}): {cause.findings[0].message}"
    result = Result(suite, runner.name, subject, Status.BLOCKED, message=one_line(message, 200))
    if not runner.block_explained:
        runner.block_explained = True
        result = replace(result, findings=cause.findings)
    raise Blocked(result)
