"""Running a check so that whatever happens ends as a result with the right party's name on it."""

import time
import traceback
from collections.abc import Callable
from dataclasses import replace

from ...core.errors import Unavailable, UsageError
from ...core.results import Result, Status
from ...core.settings.options import GENERATED, Suite
from ...core.text import joined, one_line
from ...reference.family import family_of
from ..session import Session
from ..workers.runner import Runner
from .contract.gate import Blocked, pass_gate
from .losses import lost_device, with_losses

_EXPECTED = "the baseline covers it, so to go without it name the others with --backend"


def guarded(
    session: Session, runner: Runner, suite: str, subject: str, check: Callable[[], Result | None]
) -> Result | None:
    """Return the check's row as the baseline sees it; none for a default backend that is absent."""
    if not session.start(runner).info.available:
        message = joined(runner.info.reason, _EXPECTED if runner.name in session.expected else "")
        absent = Result(suite, runner.name, subject, Status.UNAVAILABLE, message=message)
        return absent if runner.spec.required else None
    if runner.lost_for_good:
        row = Result(suite, runner.name, subject, Status.BLOCKED, message=runner.lost_for_good)
        return row if suite not in GENERATED or family_of(subject).name in runner.families else None
    if (deadline := session.settings.deadline) and time.time() > deadline:
        return _out_of_time(runner, suite, subject)
    gate = session.gate(runner)  # outside the guard, since a bad baseline is the user's to fix
    try:
        runner.losses.clear()
        pass_gate(session, runner, suite, subject)
        found = check() or _vanished(session, runner, suite, subject)
        return found and session.marked(runner, with_losses(runner, gate, found))
    except Blocked as blocked:
        return blocked.result
    except Unavailable as reason:
        return _unavailable(runner, suite, subject, str(reason))
    except UsageError:
        if suite not in (*GENERATED, Suite.CONTRACT):  # whose cases are all our own
            raise
        return _harness_error(runner, suite, subject)
    except Exception:
        return _harness_error(runner, suite, subject)


def _out_of_time(runner: Runner, suite: str, subject: str) -> Result | None:
    if suite in GENERATED and family_of(subject).name not in runner.families:
        return None
    row = Result(suite, runner.name, subject, Status.MISSING)
    if suite == Suite.OPS and subject not in runner.description.ops:
        return row
    message = f"the time ran out before it; `kernelproof run --backend {runner.name}` tests it"
    return replace(row, status=Status.INCONCLUSIVE, message=message, out_of_time=True)


def _vanished(session: Session, runner: Runner, suite: str, subject: str) -> Result | None:
    """Return a row for a subject of a sort that the backend took before, and no longer does."""
    message = "it no longer runs anything of this sort"
    row = Result(suite, runner.name, subject, Status.MISSING, message=message)
    return row if session.gate(runner).had_verdict(row) else None


def _unavailable(runner: Runner, suite: str, subject: str, reason: str) -> Result:
    """Return the row of a backend that would not start again, which a crash may be to blame for."""
    if not runner.last_loss:
        return Result(suite, runner.name, subject, Status.UNAVAILABLE, message=reason)
    finding = lost_device(runner, runner.last_loss, reason)
    runner.lost_for_good = f"it would not start after a {finding.kind} in {finding.op or subject}"
    row = Result(suite, runner.name, subject, Status.BLOCKED, message=runner.lost_for_good)
    return row.charged_with([finding])


def _harness_error(runner: Runner, suite: str, subject: str) -> Result:
    runner.reset()
    trace = traceback.format_exc()
    message = one_line(trace.strip().splitlines()[-1])
    details = {"traceback": trace}
    return Result(
        suite, runner.name, subject, Status.HARNESS_ERROR, message=message, details=details
    )
