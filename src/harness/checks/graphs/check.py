"""The graphs suite: the graphs of one idiom on one backend."""

import math
import random
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ....core import Case
from ....core.baseline.entries import Known
from ....core.mismatch import NO_PASS, PASS
from ....core.results import Result, Status
from ....core.settings.options import Suite
from ....reference.graphs.generation import grow, most_novel
from ....reference.graphs.idiom import Idiom, all_idioms
from ....reference.graphs.traits import outline
from ...search.attempt import Outcome
from ...search.graph_subject import GraphSubject
from ...search.subject import Subject
from ...session import Session
from ...workers.graph_tasks import fired_passes
from ...workers.runner import Runner
from ...workers.worker import WorkerLost
from ..batches import Planned
from ..generated import GeneratedCheck
from .examining import Examiner

_BLANKS = 8  # beside the words of a group, so that most graphs are written plainly
_DRAWN, _MOST_DRAWN = 1200, 12  # for a slow backend: of a whole share, and for each graph it runs
_TRACED = 20  # graphs of each idiom, with different ops, whose passes are logged


def check_idiom(session: Session, runner: Runner, name: str) -> Result | None:
    """Return the row of one idiom; None if the backend runs no graphs of its family."""
    idiom = all_idioms()[name]
    families = runner.description.graph_families or runner.families
    if idiom.family not in families or runner.description.graph_setups is None:
        return None
    graphs = graphs_of(session, runner, idiom)
    blank = Result(Suite.GRAPHS, runner.name, name, Status.MISSING)
    check = _IdiomCheck(session, runner, idiom, blank)
    usual = session.settings.depth * runner.description.default_graphs
    count = session.settings.examples or math.ceil(idiom.share * usual)
    with runner.limited_cpu_time():
        row = replace(check.run(graphs, count, graphs), details=check.details())
    runner.losses.clear()  # a graph's are among its findings, and a lone node's are its op's
    return row


def graphs_of(session: Session, runner: Runner, idiom: Idiom) -> Iterator[GraphSubject]:
    """Yield the idiom's graphs, each in one of the ways in which the backend can be given it."""
    settings, described = session.settings, runner.description
    dice = random.Random(f"{idiom.name} {settings.seed}")
    graphs = grow(idiom, settings.seed, described.extra_dtypes, settings.dtypes)
    if runner.compiles_per_shape:  # to draw a graph then costs far less than to run it
        graphs = most_novel(graphs, min(math.ceil(_DRAWN / described.default_graphs), _MOST_DRAWN))
    for evaluation in graphs:
        words, usual = set[str](), idiom.setup if dice.randrange(3) else frozenset[str]()
        for group in described.graph_setups or ():
            drawn = dice.choice([*group, *[""] * _BLANKS])
            words |= usual.intersection(group) or {drawn} - {""}
        yield GraphSubject(evaluation, runner.numerics).under(runner.numerics, frozenset(words))


class _IdiomCheck(GeneratedCheck):
    def __init__(self, session: Session, runner: Runner, idiom: Idiom, row: Result) -> None:
        self._examiner = Examiner(runner)
        super().__init__(session, runner, idiom, row, self._examiner)
        self._suspects: list[tuple[Outcome, Planned]] = []
        self._alone: Counter[str] = Counter()
        self._traced: dict[frozenset[str], Case] = {}  # by their ops

    def _witness(self, entry: Known) -> Subject | None:
        if isinstance(subject := super()._witness(entry), GraphSubject):
            named = {trait.removeprefix(PASS) for trait in entry.traits if trait.startswith(PASS)}
            subject.passes = tuple(sorted(named - {NO_PASS})) if named else None
        return subject

    def _tally(self, outcome: Outcome, planned: Planned) -> None:
        if outcome.mismatch:  # the worker is busy with the rest of the batch
            self._suspects.append((outcome, planned))
            return
        super()._tally(outcome, planned)
        if outcome.judged and len(self._traced) < _TRACED:
            assert outcome.case.graph
            ops = frozenset(node.op for node in outcome.case.graph.nodes)
            self._traced.setdefault(ops, outcome.case)

    def _after_batch(self, judged: Sequence[Subject]) -> None:
        suspects, self._suspects = self._suspects, []
        for suspect, planned in suspects:
            super()._tally(outcome := self._examiner.examined(suspect), planned)
            self._alone.update([outcome.alone] if outcome.alone else [])
        for subject in set(judged) - {suspect.subject for suspect, _ in suspects}:
            assert isinstance(subject, GraphSubject)
            self._traits |= outline(subject.evaluation)

    def details(self) -> dict[str, object]:
        fired: set[str] = set()
        if self._runner.description.passes:
            with suppress(WorkerLost):
                for names in self._runner.stream(fired_passes, [*self._traced.values()]):
                    fired |= names
        found = {"fired": sorted(fired), "wrong_alone": dict(sorted(self._alone.items()))}
        return {key: value for key, value in found.items() if value}
