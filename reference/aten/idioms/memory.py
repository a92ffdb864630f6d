"""Views, and updates that a backend's setup writes in place."""

from ...graphs.builder import Value
from ...graphs.idiom import idiom
from .builder import AtenBuilder

_DTYPES = ("float32", "int64", "float16")
_WRITES = "in-place writes-inputs"


def _read_back(g: AtenBuilder, y: Value) -> list[Value]:
    """Return what is computed from a tensor after its update, and mostly the tensor."""
    used = g.either(
        *[lambda: g.consumed(y)] * 2, lambda: g.consumed(g.viewed(y)), lambda: g.reduced(y)
    )
    g.state = None if g.one_in(4) else y
    return [used, y] if g.state else [used]


@idiom("aten.shifted-update", _DTYPES, setup=_WRITES, share=1)
def shifted_update(g: AtenBuilder) -> list[Value]:
    """Draw a write of a tensor's own elements to other places in it, which must read them first."""
    x = g.wide_data(1, 3)
    axis, by = g.pick(0, g.some_axis(x)), g.pick(1, 1, 2)
    source, target = g.draw.permutation([{"end": -by}, {"start": by}])
    moved = g("slice.Tensor", x, dim=axis, **source)
    moved = g.consumed(moved) if g.one_in(3) else g("clone", moved)
    return _read_back(g, g("slice_scatter", x, moved, dim=axis, **target))


@idiom("aten.reordered-update", _DTYPES, setup=_WRITES, share=0.35)
def reordered_update(g: AtenBuilder) -> list[Value]:
    x = g.wide_data(1, 3)
    axis = g.some_axis(x)
    order = g.constant(g.rng.permutation(x.shape[axis]), "int64")
    other = g.either(
        lambda: g("flip", x, dims=[axis]),
        lambda: g("roll", x, shifts=[g.pick(1, -1)], dims=[axis]),
        lambda: g("index_select", x, order, dim=axis),
        lambda: g.consumed(g("transpose.int", x, dim0=0, dim1=-1)),
        lambda: g.reduced(x, keepdim=True),
    )
    return _read_back(g, g(g.pick("copy", "add.Tensor", "sub.Tensor"), x, other))


@idiom("aten.partial-update", _DTYPES, setup=f"{_WRITES} early-views")
def partial_update(g: AtenBuilder) -> list[Value]:
    y = g.wide_data(1, 3)
    before = [g.consumed(y)] if g.one_in(3) else []
    for _ in range(g.pick(1, 1, 2)):
        axis = g.some_axis(y)
        row = {"dim": axis, "index": g.pick(0, -1)}
        view, scatter, place = g.pick(
            ("slice.Tensor", "slice_scatter", g.part(y, axis)),
            ("select.int", "select_scatter", row),
        )
        part = g(view, y, **place)
        y = g(scatter, y, g.tensor(part.shape) if g.one_in(3) else g.consumed(part), **place)
    return [*_read_back(g, y), *before]


@idiom("aten.cache-update", _DTYPES, setup=_WRITES, share=0.35)
def cache_update(g: AtenBuilder) -> list[Value]:
    cache = g.data(2, 4)
    axis = g.some_axis(cache) % cache.rank
    places = g.fed(g.rng.permutation(cache.shape[axis])[: g.pick(1, 2)])
    new = g.input([*cache.shape[:axis], *places.shape, *cache.shape[axis + 1 :]])
    y = g.either(
        lambda: g("index_put", cache, new, places, axes=[axis], accumulate=g.one_in(3)),
        lambda: g("index_add", cache, places, new, dim=axis),
    )
    return _read_back(g, y)


@idiom("aten.views", _DTYPES, setup="in-place early-views")
def views(g: AtenBuilder) -> Value:
    y = g.data(2, 4)
    for _ in range(g.pick(2, 2, 3)):
        y = g.viewed(g.consumed(y) if g.one_in(3) else y)
    return g.reduced(y) if g.one_in(3) else g.consumed(y)


@idiom("aten.split-and-join", _DTYPES, share=0.35)
def split_and_join(g: AtenBuilder) -> Value:
    x = g.data(1, 4)
    size = x.shape[axis := g.some_axis(x)]
    first = g.draw.integer(1, max(size - 1, 1))
    halves = g.several(2, "split_with_sizes", x, split_sizes=[first, size - first], dim=axis)
    parts = [g.consumed(half) if g.flag() else half for half in g.draw.permutation(halves)]
    if g.one_in(4):
        return g("stack", *parts, dim=g.some_axis(x))
    joined = g("cat", *parts, dim=axis)
    return joined * g.tensor(x.shape[-1:]) + x if g.flag() else joined
