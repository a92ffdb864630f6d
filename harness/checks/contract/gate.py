"""The contract as a gate: what a check yields instead of running on a broken backend."""

from dataclasses import replace
from weakref import WeakSet

from ....core.errors import one_line
from ....core.results import Result, Status
from ....reference.op import family_of
from ...session import Session
from ...workers.runner import Runner
from .rules import SUITE, applies, blocking_break, is_blocked

_explained: WeakSet[Runner] = WeakSet()


class Blocked(Exception):
    def __init__(self, result: Result | None) -> None:
        self.result = result  # None: the check would have had no row


def pass_gate(session: Session, runner: Runner, suite: str, subject: str) -> None:
    """Raises Blocked. The cause is one finding: on its rule's row, else the first blocked."""
    if not (cause := blocking_break(session, runner)):
        return
    if suite == SUITE:
        _explained.add(runner)
        if not is_blocked(subject, cause):
            return
        if not applies(runner, subject):
            raise Blocked(None)
    if suite == "ops" and family_of(subject) not in runner.families:
        raise Blocked(None)
    message = f"it breaks the contract ({cause.subject}): {cause.findings[0].message}"
    result = Result(suite, runner.name, subject, Status.BLOCKED, message=one_line(message, 200))
    if runner not in _explained:
        _explained.add(runner)
        result = replace(result, findings=cause.findings)
    raise Blocked(result)
