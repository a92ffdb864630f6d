"""The outputs that a user chose to compare, and the limits on each."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from ....core.errors import UsageError, unknown
from .agreement import Agreement
from .verdicts import Ruling

EVERY_OUTPUT = ""


@dataclass(frozen=True)
class Limits:
    outputs: Sequence[str] = ()  # by default all
    max_error: Mapping[str, float] = field(default_factory=dict)  # by output
    min_top1: float | None = None

    def chosen(self, outputs: Mapping[str, str]) -> dict[str, str]:
        """Return the chosen ones among pairs of outputs. Raises UsageError for an unknown name."""
        for name in (*self.outputs, *self.max_error):
            if name != EVERY_OUTPUT and name not in outputs:
                raise unknown("output", name, outputs)
            if name != EVERY_OUTPUT and self.outputs and name not in self.outputs:
                raise UsageError(f"{name} has a limit, but is not compared; add --output {name}")
        return {name: outputs[name] for name in self.outputs or outputs}

    def error_for(self, name: str) -> float | None:
        return self.max_error.get(name, self.max_error.get(EVERY_OUTPUT))

    def require_ranked(self, ranked: Collection[str]) -> None:
        """Refuse a limit on top-1 that no output could break."""
        if self.min_top1 is not None and not ranked:
            raise UsageError("--min-top1: no output has classes or labels; use --max-error")

    def breach(self, name: str, agreement: Agreement, *, is_ranked: bool) -> Ruling | None:
        """Return how an output passes one of its limits, if it does."""
        if (most := self.error_for(name)) is not None and agreement.worst > most:
            error = f"the relative error {agreement.worst:.2g} in {agreement.furthest.name}"
            return Ruling(f"the output {name} has {error}, past {most:g}")
        least = self.min_top1 if is_ranked else None
        if least is not None and (top1 := agreement.figures()["top1"]) < least:
            share = f"a top-1 agreement of {top1:.2%}, below {100 * least:g}%"
            return Ruling(
                f"the output {name} has {share}; it is least in {agreement.most_reranked}"
            )
        return None
