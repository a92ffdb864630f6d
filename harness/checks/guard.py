"""Running a check so that whatever happens ends as a result with the right party's name on it."""

import traceback
from collections.abc import Callable

from ...core.errors import Unavailable, UsageError
from ...core.results import Result, Status
from ...core.text import one_line
from ..session import Session
from ..workers.runner import Runner
from .contract.gate import Blocked, pass_gate


def guarded(
    session: Session, runner: Runner, suite: str, subject: str, check: Callable[[], Result | None]
) -> Result | None:
    """Return the check's row. There is none for a default backend that isn't here."""
    if not session.start(runner).info.available:
        absent = Result(suite, runner.name, subject, Status.UNAVAILABLE, message=runner.info.reason)
        return absent if runner.spec.required else None
    try:
        pass_gate(session, runner, suite, subject)
        return check()
    except Blocked as blocked:
        return blocked.result
    except Unavailable as reason:
        return Result(suite, runner.name, subject, Status.UNAVAILABLE, message=str(reason))
    except UsageError:
        if suite not in ("ops", "contract"):  # there every case comes from our own strategies
            raise
        return _harness_error(runner, suite, subject)
    except Exception:
        return _harness_error(runner, suite, subject)


def _harness_error(runner: Runner, suite: str, subject: str) -> Result:
    runner.reset()
    trace = traceback.format_exc()
    message = one_line(trace.strip().splitlines()[-1])
    details = {"traceback": trace}
    return Result(
        suite, runner.name, subject, Status.HARNESS_ERROR, message=message, details=details
    )
