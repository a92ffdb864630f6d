"""A test item is a trial: a suite, a subject and a backend."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import pytest

from kernelproof.core.errors import UsageError
from kernelproof.core.results import Result, Status
from kernelproof.core.settings.file import configured
from kernelproof.core.settings.options import GENERATED, Settings, parse_shard
from kernelproof.harness.checks.guard import guarded
from kernelproof.harness.session import Session
from kernelproof.harness.workers.runner import Runner
from kernelproof.reference.family import family_of
from kernelproof.reports.folder import check_replaceable
from kernelproof.reports.summary import as_caveat
from kernelproof.reports.text.findings import as_known, describe_result

Test = TypeVar("Test", bound=Callable[..., None])

_SESSION = pytest.StashKey[Session]()


@dataclass(frozen=True)
class Subject:
    name: str
    family: str | None = None  # backends that are known to have no op of it get no item
    value: Any = None  # what the check receives, if not the name


@dataclass(frozen=True)
class Declared:
    name: str
    subjects: Callable[[Session], Iterable[Subject]]


def suite(name: str, subjects: Callable[[Session], Iterable[Subject]]) -> Callable[[Test], Test]:
    """Run a test that takes `kp_trial` for each of these subjects on each backend."""

    def mark(test: Test) -> Test:
        test.kernelproof_suite = Declared(name, subjects)  # type: ignore[attr-defined]
        return test

    return mark


class Trial:
    def __init__(self, session: Session, suite: str, subject: Subject, runner: Runner) -> None:
        self.session = session
        self.suite = suite
        self.subject = subject
        self.runner = runner
        self._record: dict[str, Any] = {}

    @property
    def urgency(self) -> tuple[bool, bool]:
        """Its place in a run that may not finish: models first, and then the commonest ops."""
        name = self.subject.name
        return self.suite in GENERATED, name not in family_of(name).common_ops

    def run(self, check: Callable[[Session, Runner, Any], Result | None]) -> None:
        """Record the check's result, and end the test as it says."""
        __tracebackhide__ = True
        session, runner, subject = self.session, self.runner, self.subject
        value = subject.name if subject.value is None else subject.value
        if self.suite in GENERATED:
            session.pace.start_row()
        try:
            result = guarded(
                session, runner, self.suite, subject.name, lambda: check(session, runner, value)
            )
        except UsageError as error:
            self._record = {"usage": str(error)}
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        info = session.info(runner).to_json()
        self._record = {"suite": self.suite, "backend": runner.name, "info": info}
        if result is None:
            pytest.skip(runner.info.reason or "the backend runs nothing of this sort")
        self._record["result"] = result.to_json(witnesses=True)
        if result.breach and result.status is not Status.FAIL:
            pytest.fail(as_caveat(result), pytrace=False)
        if result.status is Status.KNOWN:
            pytest.xfail("; ".join(map(as_known, result.findings)))
        if result.status.lacks_verdict or result.status is Status.BLOCKED:
            pytest.skip(f"{result.status}: {result.message}" if result.message else result.status)
        if result.status is not Status.PASS:
            pytest.fail(describe_result(result), pytrace=False)

    def take_record(self) -> str:
        record, self._record = self._record, {}
        return json.dumps(record)


def settings_of(config: pytest.Config) -> Settings:
    if packed := config.getoption("kp_settings"):
        return Settings.from_options(json.loads(packed))
    return configured(vars(config.option), "kp_")


def session_of(config: pytest.Config) -> Session:
    if _SESSION not in config.stash:
        check_replaceable(Path(settings_of(config).out))  # before the slow work
        alone = not hasattr(config, "workerinput")
        session = Session(settings_of(config), core_is_free=alone, of_suites=True)
        config.stash[_SESSION] = session
        config.add_cleanup(session.close)
    return config.stash[_SESSION]


def parametrize(metafunc: pytest.Metafunc, declared: Declared) -> None:
    """Give the test a trial for each subject and backend. Raises UsageError."""
    session = session_of(metafunc.config)
    wanted = declared.name in (session.settings.suites or [declared.name])
    subjects = list(declared.subjects(session)) if wanted else []
    if session.settings.shard:
        index, count = parse_shard(session.settings.shard)
        subjects = sorted(subjects, key=lambda subject: subject.name)[index - 1 :: count]
    trials = [
        pytest.param(
            Trial(session, declared.name, subject, runner),
            id=f"{runner.spec.argument}-{subject.name}",
            # A subject's backends go to one xdist worker, where they share its cases.
            marks=pytest.mark.xdist_group(re.sub(r"[^\w.-]", "_", subject.name)),
        )
        for subject in subjects
        for runner in session.runners
        if subject.family is None or runner.spec.may_take(subject.family.__eq__)
    ]
    metafunc.parametrize("kp_trial", trials)
