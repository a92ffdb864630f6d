"""Driving the suites through pytest for `kernelproof run`, with our output in place of its."""

import io
import time
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import TextIO

import pytest

from kernelproof.core.processes import environment
from kernelproof.core.settings.options import SUITES, Settings
from kernelproof.core.text import one_line
from kernelproof.suites.plugin import BAD_USAGE, RECORDER
from kernelproof.suites.recorder import Recorder

_FOLDER = Path(__file__).parent
_LOG_SECONDS = 10  # between progress lines, where they can't be redrawn


class Engine(Recorder):
    def __init__(self, settings: Settings, progress: TextIO) -> None:
        super().__init__(settings)
        self.__name__ = RECORDER
        self.interrupted = False
        self._progress = progress
        self._total = 0
        self._shown = -float("inf")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._total = len(session.items)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._total = len(ids)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            errors = self.usage_errors if hasattr(report, BAD_USAGE) else self.harness_errors
            errors.append(report.longreprtext[-2000:])

    def pytest_internalerror(self, excrepr: object) -> None:
        self.harness_errors.append(str(excrepr)[-2000:])

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.interrupted = not self.usage_errors and not self.harness_errors

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        super().pytest_runtest_logreport(report)
        if self.usage_errors:
            pytest.exit(self.usage_errors[0])
        if report.when == "call" and self.results:
            self._show_progress()

    def _show_progress(self) -> None:
        redraws = self._progress.isatty()
        if time.monotonic() - self._shown < (0.1 if redraws else _LOG_SECONDS):
            return
        self._shown, last = time.monotonic(), self.results[-1]
        failing = sum(result.status == "fail" for result in self.results)
        line = f"[{self.done}/{self._total}] {failing} failing; {last.backend} {last.subject}"
        self._progress.write(f"\r\x1b[K{one_line(line, 79)}" if redraws else f"{one_line(line)}\n")
        self._progress.flush()

    def pytest_sessionfinish(self) -> None:
        if self._progress.isatty():
            self._progress.write("\r\x1b[K")


def run_suites(settings: Settings, workers: str, progress: TextIO) -> Engine:
    engine = Engine(settings, progress)
    files = [
        _FOLDER / f"test_{suite}.py" for suite in SUITES if suite in (settings.suites or SUITES)
    ]
    arguments = [
        *(str(file) for file in files if file.exists()),
        *("-c", str(_FOLDER / "engine.ini"), "--rootdir", str(_FOLDER), "--noconftest"),
        *("-p", "xdist.plugin", "-p", "kernelproof.suites.plugin", "-p", "no:cacheprovider"),
        *("-p", "no:faulthandler", "-p", "no:unraisableexception"),
        *("--assert=plain", "--capture=no", "--tb=short", "-q"),
        *("-n", "0" if workers == "1" else workers),
        f"--kp-settings={settings.to_json()}",
    ]
    # The user's pytest plugins and options are meant for their own tests.
    isolated = environment(PYTEST_DISABLE_PLUGIN_AUTOLOAD=1, PYTEST_ADDOPTS="", PYTEST_PLUGINS="")
    with isolated, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        try:
            status = pytest.main(arguments, plugins=[engine])
        except KeyboardInterrupt:
            engine.interrupted = True
        else:
            if status == pytest.ExitCode.USAGE_ERROR:
                engine.harness_errors.append("pytest refused its arguments")
    return engine
