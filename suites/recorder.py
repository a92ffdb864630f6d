"""The controller's side of a run: gathers the results from pytest's reports."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pytest

from kernelproof.core.errors import Exit, UsageError
from kernelproof.core.formats.records import read_record
from kernelproof.core.results import BackendInfo, Result, Run, Status, in_order
from kernelproof.core.settings.options import Settings, Suite
from kernelproof.core.text import one_line
from kernelproof.harness.checks.losses import charged_to_their_ops
from kernelproof.harness.session import run_of
from kernelproof.reports.folder import write_report
from kernelproof.reports.summary import why_no_verdict
from kernelproof.reports.text.terminal import render_run


def _cause_told_once(results: Sequence[Result]) -> Iterator[Result]:
    """Leave the cause of a block on one row; each xdist worker gave it on one of its own."""
    causes = {r.backend: r.findings for r in results if r.status is Status.BLOCKED and r.findings}
    for result in results:
        if result.suite == Suite.CONTRACT and result.status is Status.FAIL:
            causes.pop(result.backend, None)
    for result in results:
        blocked = result.status is Status.BLOCKED
        yield replace(result, findings=causes.pop(result.backend, ())) if blocked else result


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.backends: dict[str, BackendInfo] = {}
        self.results: list[Result] = []
        self.usage_errors: list[str] = []
        self.harness_errors: list[str] = []  # tests of ours that failed without giving a result
        self.suites: set[str] = set()
        self.done = 0

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        record = json.loads(getattr(report, "kernelproof", "{}"))
        self.done += bool(record)
        if "usage" in record:
            self.usage_errors.append(record["usage"])
        elif "backend" in record:
            self.suites.add(record["suite"])
            self.backends[record["backend"]] = read_record(BackendInfo, record["info"])
        elif report.failed and "_on_backend[" in report.nodeid:
            self.harness_errors.append(one_line(f"{report.nodeid}: {report.longreprtext[-300:]}"))
        if "result" in record:
            self.results.append(Result.from_json(record["result"]))

    def run(self, *, complete: bool) -> Run:
        rows = _cause_told_once(charged_to_their_ops(in_order(self.results)))
        complete = complete and not self.harness_errors and not self.usage_errors
        return run_of(self.settings, dict(sorted(self.backends.items())), rows, complete=complete)


class PytestRecorder(Recorder):
    """Under plain pytest, it also writes the report and prints the summary."""

    summary = ""

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        finished = exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED)
        out = Path(self.settings.out)
        if self.suites == {Suite.CONTRACT} and not self.settings.shard:  # chosen by path or with -k
            self.settings = replace(self.settings, suites=(Suite.CONTRACT,))
        try:
            run = write_report(self.run(complete=finished and not session.shouldfail), out)
            self.summary = render_run(run, out, shown=True)
        except UsageError as error:
            self.summary = f"kernelproof: {error}"
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
            return
        # Skips alone would end as a success, though a backend was blocked or nothing ran.
        if exitstatus == pytest.ExitCode.OK and run.exit_status is Exit.UNAVAILABLE:
            self.summary += f"\n{why_no_verdict(run)}"
            session.exitstatus = pytest.ExitCode.NO_TESTS_COLLECTED
        elif exitstatus == pytest.ExitCode.OK and run.exit_status is not Exit.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.section("kernelproof")
        terminalreporter.write_line(self.summary)
