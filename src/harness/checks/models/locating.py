"""Where a fault of the whole graph starts, and which of the runtime's passes cause it."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set as AbstractSet

from ....models.model import Wire


def ancestors(wires: Mapping[str, Wire], names: Iterable[str]) -> set[str]:
    """Return the wires that these depend on."""
    found: set[str] = set()
    waiting = [source for name in names for source in wires[name].sources]
    while waiting:
        if (name := waiting.pop()) in wires and name not in found:
            found.add(name)
            waiting += wires[name].sources
    return found


def first_wrong(
    wiring: Sequence[Wire], wrong: str, telling: AbstractSet[str], is_wrong: Callable[[str], bool]
) -> Wire:
    """Return a wire, at or before `wrong`, that is wrong while its node's inputs are right.

    Each is asked about alone, since exposing a tensor can stop the fusion that it lies in. The
    search halves the `telling` wires: those whose being right speaks for all that comes before.
    """
    wires, right, cleared = {wire.name: wire for wire in wiring}, set[str](), set[str]()
    while True:
        earlier = ancestors(wires, [wrong]) - right
        halved = (earlier & telling) - cleared
        suspects = [name for name in wires if name in halved]
        suspects = suspects or [name for name in wires[wrong].sources if name in earlier]
        if not suspects:
            return wires[wrong]
        if is_wrong(probe := suspects[len(suspects) // 2]):
            wrong = probe
        else:
            right.add(probe)
            cleared |= ancestors(wires, [probe])
