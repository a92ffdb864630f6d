"""Which ops and idioms a run's settings select."""

from fnmatch import filter as matching
from itertools import islice

from ..core.errors import unknown
from ..core.settings.options import Settings, Suite
from ..reference.family import family_of
from ..reference.graphs.generation import plain_graphs
from ..reference.graphs.idiom import Idiom, all_idioms
from ..reference.op import Op
from ..reference.registry import all_ops

_LOOKED_AT = 20  # graphs of an idiom, to learn its ops


def select(settings: Settings) -> tuple[list[Op], list[Idiom]]:
    """Return the selected ops and idioms. An op selects its idioms only if graphs are named."""
    ops, idioms, chosen = all_ops(), all_idioms(), set[str]()
    for glob in settings.ops or ["*"]:
        if not (matches := matching([*ops, *idioms], glob)):
            raise unknown("op", glob, [*ops, *idioms])
        chosen.update(matches)
    if Suite.GRAPHS in settings.suites and chosen.isdisjoint(idioms):
        families = {family_of(name).name for name in chosen}
        near = (idiom for idiom in idioms.values() if idiom.family in families)
        chosen.update([idiom.name for idiom in near if _ops_of(idiom) & chosen])
    if settings.dtypes:
        every: dict[str, Op | Idiom] = {**ops, **idioms}
        chosen = {name for name in chosen if set(every[name].dtypes).intersection(settings.dtypes)}
    return [ops[n] for n in ops if n in chosen], [idioms[n] for n in idioms if n in chosen]


def _ops_of(idiom: Idiom) -> set[str]:
    return {node.op for graph in islice(plain_graphs(idiom), _LOOKED_AT) for node in graph.nodes}
