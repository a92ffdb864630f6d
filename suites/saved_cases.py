"""The subjects of the regressions suite: the corpus that ships, and the user's own folders."""

from collections.abc import Iterator
from pathlib import Path

from kernelproof.core import CaseFile
from kernelproof.core.errors import UsageError
from kernelproof.harness.checks.replay import load_case
from kernelproof.harness.session import Session
from kernelproof.reference.graphs.idiom import all_idioms
from kernelproof.reference.registry import all_ops
from kernelproof.reports.folder import RESULTS
from kernelproof.suites.trial import Subject

CORPUS = Path(__file__).with_name("corpus")


def saved_cases(session: Session) -> Iterator[Subject]:
    files = {path.relative_to(CORPUS.parent).as_posix(): path for path in _files(CORPUS)}
    for folder in session.settings.cases:
        if not (own := _files(Path(folder))):
            raise UsageError(f"{folder}: has no .json case files; check --cases")
        files |= {_subject(path, files): path for path in own}
    # An op that doesn't exist is not filtered out: `load_case` says what is wrong with it.
    selected = [op.name for op in session.ops] + [idiom.name for idiom in session.idioms]
    deselected = {*all_ops(), *all_idioms()}.difference(selected)
    for subject, path in files.items():
        if not deselected or CaseFile.read(path).case.op not in deselected:
            saved = load_case(path, subject, is_users=not path.is_relative_to(CORPUS))
            yield Subject(subject, saved.family, saved)


def _subject(path: Path, taken: dict[str, Path]) -> str:
    name = path.as_posix()
    return name if taken.get(name, path) == path else f"./{name}"


def _files(folder: Path) -> list[Path]:
    if folder.is_file():
        return [folder]
    if not folder.is_dir():
        raise UsageError(f"{folder}: no such folder of case files; check --cases")
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".json"
        and path.name != RESULTS
        and not path.name.startswith(".")
        and path.is_file()
    )
