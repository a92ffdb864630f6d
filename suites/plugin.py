"""The pytest plugin. It does nothing until a kernelproof suite is collected.

pytest loads it in every project where kernelproof is installed, so it imports little at first.
"""

from collections.abc import Generator
from typing import Any

import pytest

from kernelproof.core.errors import UsageError
from kernelproof.core.settings.options import BACKEND_OPTIONS, GENERATED, SUITE_OPTIONS

MARK = "kernelproof_suite"  # the attribute that `@suite` gives a test
BAD_USAGE = "kernelproof_bad_usage"  # marks the report of a collection that bad input stopped
RECORDER = "kernelproof-recorder"
_REFUSED = pytest.StashKey[bool]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernelproof")
    for option in (*BACKEND_OPTIONS, *SUITE_OPTIONS):
        option.declare(group.addoption, "kp-")
    group.addoption("--kp-settings", metavar="JSON", help="all settings at once, as JSON")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if suite := getattr(metafunc.function, MARK, None):
        from kernelproof.suites.trial import parametrize

        try:
            parametrize(metafunc, suite)
        except UsageError as error:
            metafunc.definition.listchain()[-2].stash[_REFUSED] = True  # on its module
            raise pytest.fail.Exception(str(error), pytrace=False) from None


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    if report.failed and collector.stash.get(_REFUSED, False):
        setattr(report, BAD_USAGE, True)
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Drop the skipped item that pytest makes for a suite with no trials, and order the rest."""
    items[:] = [
        item
        for item in items
        if not hasattr(getattr(item, "function", None), MARK) or _trial_of(item) is not None
    ]
    if items and all(map(_trial_of, items)) and _trial_of(items[0]).session.settings.deadline:
        items.sort(key=lambda item: _trial_of(item).urgency)
    elif any(trial and trial.runner.compiles for trial in map(_trial_of, items)):
        _keep_rows_together(items)


def _keep_rows_together(items: list[pytest.Item]) -> None:
    """Put the rows of one op side by side, so that its warm-up finds its cases compiled."""
    firsts: dict[object, int] = {}

    def place(item: pytest.Item) -> int:
        trial = _trial_of(item)
        key = (trial.runner, trial.subject.name) if trial and trial.runner.compiles else item
        return firsts.setdefault(key, len(firsts))

    items.sort(key=place)


def pytest_collection_finish(session: pytest.Session) -> None:
    timed = [trial for trial in map(_trial_of, session.items) if trial and trial.suite in GENERATED]
    if timed:
        workers = getattr(session.config, "workerinput", {}).get("workercount", 1)
        timed[0].session.pace.expect(len(timed) / workers)


def _trial_of(item: pytest.Item) -> Any:
    """Return the `Trial` of a test item, if it is one of ours."""
    trial = getattr(getattr(item, "callspec", None), "params", {}).get("kp_trial")
    return trial if hasattr(trial, "take_record") else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if (trial := _trial_of(item)) is not None and call.when == "call":
        # As text in the report, it reaches the controller from any xdist worker.
        report.kernelproof = trial.take_record()  # type: ignore[attr-defined]
        if crash := getattr(report.longrepr, "reprcrash", None):  # which CI's summary prints whole
            crash.message = crash.message.partition("\n")[0]
    return report


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        config.pluginmanager.register(_FirstRecord(config))


class _FirstRecord:
    """Starts the recorder when the first result arrives."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        plugins = self._config.pluginmanager
        if hasattr(report, "kernelproof") and not plugins.has_plugin(RECORDER):
            from kernelproof.suites.recorder import PytestRecorder
            from kernelproof.suites.trial import settings_of

            recorder = PytestRecorder(settings_of(self._config))
            plugins.register(recorder, RECORDER)
            recorder.pytest_runtest_logreport(report)
