"""`kernelproof.compare`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .checking import PathLike, Report, as_file, by_name
from .core.errors import UsageError
from .core.results import Status
from .core.settings.options import Settings
from .harness.checks.comparing.compare import Request, compare_models
from .harness.checks.comparing.limits import EVERY_OUTPUT, Limits
from .reports.folder import check_writable, write_report
from .reports.text.comparison import render_comparison

if TYPE_CHECKING:
    from torch.export import ExportedProgram


class ComparisonReport(Report):
    """True if the second model passed, or was only measured. It prints as the command does."""

    @property
    def status(self) -> Status:
        return self.run.results[0].status

    @property
    def outputs(self) -> dict[str, dict[str, Any]]:
        """The figures of each output, such as `error` and `top1`, by the first model's names."""
        return {figures["name"]: figures for figures in self._details.get("outputs", ())}

    @property
    def drift(self) -> list[dict[str, Any]]:
        """Each tensor that both have, in order, with its `node`, `error` and what that `added`."""
        return list(self._details.get("drift", ()))

    @property
    def causes(self) -> list[dict[str, Any]]:
        """The nodes of the first model that cost most, each with the error `left` if it is kept."""
        return list(self._details.get("causes", ()))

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
    a: "PathLike | ExportedProgram",
    b: "PathLike | ExportedProgram",
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    inputs: Mapping[str, Any] | PathLike | None = None,
    samples: int | None = None,
    outputs: Sequence[str] | str = (),
    max_error: float | Mapping[str, float] | None = None,
    min_top1: float | None = None,
    backend: str | None = None,
    seed: int = 0,
    timeout: float = Settings.timeout,
    tfjs: PathLike | None = None,
    ortweb: PathLike | None = None,
    out: PathLike | None = None,
) -> ComparisonReport:
    """Measure how far the model `b` is from the original `a`, and where they part.

    `a` may be saved outputs. `inputs` holds arrays, files or folders of samples, by name; a path
    alone is an .npz file or a folder of them. A report is written only if `out` is given.
    Bad input raises `UsageError`.
    """
    if samples is not None and samples < 1:
        raise UsageError(f"samples: must be 1 or more, not {samples}")
    errors = max_error if isinstance(max_error, Mapping | None) else {EVERY_OUTPUT: max_error}
    for limit in (limit for limit in (errors or {}).values() if not limit >= 0):
        raise UsageError(f"max_error: must be a number from zero up, not {limit}")
    if min_top1 is not None and not 0 <= min_top1 <= 1:
        raise UsageError(f"min_top1: must be a number from 0 to 1, not {min_top1}")
    limits = Limits([outputs] if isinstance(outputs, str) else outputs, errors or {}, min_top1)
    given = by_name(inputs)
    named = (backend,) if backend else ()
    settings = Settings.of(backends=named, seed=seed, timeout=timeout, tfjs=tfjs, ortweb=ortweb)
    if out is not None:
        check_writable(Path(out))
    with as_file(a, "first") as first, as_file(b, "second") as second:
        run = compare_models(Request(first, second, shapes or {}, given, samples, limits), settings)
    if not run.complete:
        raise KeyboardInterrupt
    return ComparisonReport(run if out is None else write_report(run, Path(out)))
