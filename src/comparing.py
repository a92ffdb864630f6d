"""`kernelproof.compare`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from .checking import PathLike, Report
from .core.errors import UsageError
from .core.results import Status
from .core.settings.options import Settings
from .harness.checks.comparing.compare import Request, compare_models
from .reports.folder import check_writable, write_report
from .reports.text.comparison import render_comparison


class ComparisonReport(Report):
    """True if the second model passed, or was only measured. It prints as the command does."""

    @property
    def status(self) -> Status:
        return self.run.results[0].status

    @property
    def outputs(self) -> dict[str, dict[str, Any]]:
        """By the first model's names: `error`, `worst`, and any of `cosine`, `top1` and `top5`."""
        return {figures["name"]: figures for figures in self._details.get("outputs", ())}

    @property
    def drift(self) -> list[dict[str, Any]]:
        """Each tensor that both have, in order, with its `node`, `error` and what that `added`."""
        return list(self._details.get("drift", ()))

    @property
    def enters(self) -> str | None:
        """The node of the second model where the drift enters."""
        return self._details.get("enters")

    @property
    def _details(self) -> Mapping[str, Any]:
        return self.run.results[0].details

    def __repr__(self) -> str:
        return render_comparison(self.run)


def compare(
    a: PathLike,
    b: PathLike,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, Any] | PathLike | None = None,
    samples: int | None = None,
    max_error: float | None = None,
    backend: str | None = None,
    seed: int = 0,
    timeout: float = Settings.timeout,
    tfjs: PathLike | None = None,
    ortweb: PathLike | None = None,
    out: PathLike | None = None,
) -> ComparisonReport:
    """Measure how far the model `b` is from the original `a`, and where they part.

    `inputs` holds arrays, files or folders of samples, by name; a path alone is an .npz file or a
    folder of them. A report is written only if `out` is given. Bad input raises `UsageError`.
    """
    if samples is not None and samples < 1:
        raise UsageError(f"samples: must be 1 or more, not {samples}")
    if max_error is not None and not max_error >= 0:
        raise UsageError(f"max_error: must be a number from zero up, not {max_error}")
    given = {"": os.fspath(inputs)} if isinstance(inputs, str | os.PathLike) else inputs or {}
    named = (backend,) if backend else ()
    settings = Settings.of(backends=named, seed=seed, timeout=timeout, tfjs=tfjs, ortweb=ortweb)
    if out is not None:
        check_writable(Path(out))
    request = Request(os.fspath(a), os.fspath(b), shapes or {}, given, samples, max_error)
    if not (run := compare_models(request, settings)).complete:
        raise KeyboardInterrupt
    return ComparisonReport(run if out is None else write_report(run, Path(out)))
