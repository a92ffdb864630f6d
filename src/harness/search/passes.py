"""Which of a runtime's passes cause a fault."""

from collections.abc import Callable, Sequence
from functools import cache


def needed_passes(names: Sequence[str], cures: Callable[[Sequence[str]], bool]) -> list[str]:
    """Return as few passes as cure a fault when they are turned off, the earlier by preference."""
    is_cured = cache(lambda *off: cures(off))
    chosen: list[str] = []
    if names and is_cured(names[0]):
        return [names[0]]
    if not names or not is_cured(*names):
        return chosen
    while names and not (chosen and is_cured(*chosen)):
        fewest, most = 0, len(names)  # turning off the first `most` cures it, and `fewest` doesn't
        while most - fewest > 1:
            middle = (fewest + most) // 2
            cured = is_cured(*chosen, *names[:middle])
            fewest, most = (fewest, middle) if cured else (middle, most)
        chosen, names = [names[most - 1], *chosen], names[: most - 1]
    return chosen


def under_optimisation(passes: Sequence[str], message: str) -> str:
    named = f" ({', '.join(passes)})" if passes else ""
    return f"only under graph optimisation{named}: {message}"
