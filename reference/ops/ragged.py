"""Ragged tensors: flat values, and for each ragged axis the places where its rows start."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ...core import Array, Case, Shape, dtype_of
from ..bounds import Arithmetic, Bounded
from ..drawing import Call, Draw, Tensor, Theme, below
from ..op import ANY, NUMERIC, op, require, require_shape
from ..signature import Indices
from .sparse import INT32_INDICES, int32_tensor, require_int32


def splits_of(lengths: Array | Sequence[int]) -> Array:
    return np.cumsum([0, *lengths]).astype(np.int32)


def require_splits(name: str, splits: Array, count: int) -> None:
    require_int32(name, splits, 1)
    ascends = splits.size and splits[0] == 0 and (np.diff(splits) >= 0).all()
    require(ascends and splits[-1] == count, f"inputs.{name}: must ascend from 0 to {count}")


def _columns(lengths: Array) -> Array:
    """Return the index in its row of each element, for rows of these lengths."""
    return np.asarray(np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths))


def _generator(draw: Draw) -> np.random.Generator:
    """Return a random source for values that decide shapes, and so belong to the structure."""
    return np.random.default_rng(draw.integer(0, 2**16))


def _nested_lengths(draw: Draw) -> tuple[list[Array], Shape]:
    """The lengths of the rows at each depth, and the shape of the flat values."""
    rng, levels = _generator(draw), []
    (count,) = draw.sizes(1, limit=70, empty=draw.flag())
    for _ in range(draw.pick(1, 1, 1, 2, 2, 3)):
        levels.append(rng.integers(draw.pick(0, 0, 1), 4 if count < 20 else 3, count))
        count = int(levels[-1].sum())
    return levels, (count, *draw.sizes(draw.pick(0, 0, 1, 1, 2), limit=17, empty=draw.flag()))


def _gather_calls(draw: Draw) -> Call:
    levels, shape = _nested_lengths(draw)
    rows = levels[0].size
    picks = draw.shape(0, 3, limit=20) if rows else (0,)
    inputs = {
        "paramsDenseValues": draw.tensor(shape),
        "indices": Tensor("int32", picks, below(rows)),
    }
    inputs |= {str(depth): int32_tensor(splits_of(level)) for depth, level in enumerate(levels)}
    return Call(inputs, {"outputRaggedRank": len(picks) + len(levels) - 1})


def without_a_row(splits: Sequence[Array], values: Array) -> Iterator[tuple[list[Array], Array]]:
    """Yield the ragged tensor with half of its outer rows, one row fewer, or one value fewer."""
    rows = np.arange(splits[0].size - 1)
    halves = (rows[: rows.size // 2], rows[(rows.size + 1) // 2 :]) if rows.size > 1 else ()
    for kept in (*halves, *(np.delete(rows, row) for row in rows[:8])):
        lengths, places = _rows(splits, kept)
        yield [splits_of(level) for level in lengths], values[places]
    for place in range(min(len(values), 8)):
        yield [*splits[:-1], splits[-1] - (splits[-1] > place)], np.delete(values, place, axis=0)


def _rows(splits: Sequence[Array], chosen: Array) -> tuple[list[Array], Array]:
    """The lengths at each depth under the chosen outer rows, and the places of their values."""
    levels = []
    for level in splits:
        levels.append(np.diff(level)[chosen])
        chosen = np.repeat(level[chosen], levels[-1]) + _columns(levels[-1])
    return levels, chosen


def _variadic(case: Case) -> list[Array]:
    return [array for name, array in case.inputs.items() if name.isdigit()]


def _rebuilt(case: Case, name: str, splits: Sequence[Array], values: Array) -> Case:
    named = {key: array for key, array in case.inputs.items() if not key.isdigit()}
    return replace(case, inputs=named | {name: values} | {str(i): s for i, s in enumerate(splits)})


def _gather_shrinks(case: Case) -> Iterator[Case]:
    splits, values = _variadic(case), case.inputs["paramsDenseValues"]
    rank, indices = case.attrs["outputRaggedRank"], case.inputs["indices"]
    if len(splits) > 1:
        merged = _rebuilt(case, "paramsDenseValues", [splits[1][splits[0]], *splits[2:]], values)
        yield merged.with_attrs({"outputRaggedRank": rank - 1})
    if indices.ndim > 1:
        flat = case.with_inputs({"indices": indices.ravel()})
        yield flat.with_attrs({"outputRaggedRank": len(splits)})
    for fewer, rest in without_a_row(splits, values):
        within = np.asarray(np.minimum(indices, fewer[0].size - 2))
        yield _rebuilt(case, "paramsDenseValues", fewer, rest).with_inputs({"indices": within})


@op(
    "RaggedGather",
    _gather_calls,
    ANY,
    differs='The inputs "0", "1", … are paramsNestedSplits. The values are the last output.',
    fills=2,
    shrinks=_gather_shrinks,
)
def ragged_gather(
    paramsDenseValues: Array, indices: Indices, *splits: Indices, outputRaggedRank: int
) -> list[Array]:
    require(paramsDenseValues.ndim, "inputs.paramsDenseValues: must have at least one axis")
    counts = [*(level.size - 1 for level in splits), len(paramsDenseValues)]
    for depth, level in enumerate(splits):
        require_splits(str(depth), level, counts[depth + 1])
    require_int32("indices", indices)
    require(((indices >= 0) & (indices < counts[0])).all(), "inputs.indices: names no row")
    rank = indices.ndim + len(splits) - 1
    require(outputRaggedRank == rank, f"attrs.outputRaggedRank: must be {rank}")
    starts = indices.ravel().astype(np.int64)
    stops, shape = starts + 1, indices.shape
    for level in splits:  # a row may be chosen many times, with all that lies under it
        require_shape((int((stops - starts).sum()) + 1,))
        starts, stops = level[starts], level[stops]
    require_shape((int((stops - starts).sum()), *paramsDenseValues.shape[1:]))
    uniform = [np.full(int(np.prod(shape[:axis])), shape[axis]) for axis in range(1, len(shape))]
    levels, places = _rows(splits, indices.ravel())
    outer = levels if indices.ndim else levels[1:]
    return [*map(splits_of, uniform + outer), paramsDenseValues[places]]


def _range_calls(draw: Draw) -> Call:
    rng, whole = _generator(draw), draw.dtype == "int32"
    rows, longest = draw.sizes(2, limit=1100)
    start_shape, limit_shape, delta_shape = (draw.pick((), (rows,), (rows,)) for _ in range(3))
    steps = [1, 1, 2, 3, -1, -2, *([7, 100] if whole else [0.5, 0.1, -0.3, 1.75])]
    deltas = rng.choice(steps, delta_shape)
    centre = draw.pick(0, 0, 0, 1000, *((2**24, -(2**30)) if whole else (0.3,)))
    starts = centre + rng.integers(-4, 5, start_shape)
    step = deltas if limit_shape else np.ravel(deltas)[:1].sum()
    spans = rng.integers(-1, longest + 2, limit_shape) + draw.pick(0, 0.4, 0.7)
    limits = centre + np.asarray(spans * step if limit_shape or not delta_shape else spans)
    arrays = {"starts": starts, "limits": limits, "deltas": deltas}
    return Call(
        {name: Tensor(draw.dtype, np.shape(a), np.asarray(a)) for name, a in arrays.items()}
    )


@op(
    "RaggedRange",
    _range_calls,
    NUMERIC,
    bound="a sum of k terms at place k; a length that rounding decides is unjudged",
    summed=True,
    differs=INT32_INDICES,
    fills=1,
)
def ragged_range(fp: Arithmetic, starts: Array, limits: Array, deltas: Array) -> list[Bounded]:
    given = (starts, limits, deltas)
    require(len({x.dtype for x in given}) == 1, "inputs: must all have the same dtype")
    vectors = {x.shape for x in given if x.ndim}
    require(len(vectors) <= 1 and max(x.ndim for x in given) <= 1, "inputs: vectors must be alike")
    require(all(np.isfinite(x).all() for x in given), "inputs: must be finite")
    require(deltas.all(), "inputs.deltas: must not be zero")
    start, limit, delta = (x.astype(np.float64).ravel() for x in np.broadcast_arrays(*given))
    quotient = (limit - start) / delta
    require_shape([int(np.maximum(np.ceil(quotient), 0).sum())], most=2**24)
    lengths = np.maximum(np.ceil(quotient), 0).astype(np.intp)
    first, step, places = np.repeat(start, lengths), np.repeat(delta, lengths), _columns(lengths)
    splits = Bounded.exact(splits_of(lengths))
    if not dtype_of(starts).is_float:
        return [splits, Bounded.exact((first + places * step).astype(np.int32))]
    values = fp.sums(lambda step: places * step, step, bias=first, terms=places)
    rounded = fp.div(fp.sub(limit, start), delta)
    whole = np.round(quotient)
    exact = (quotient == whole) & ((limit - start).astype(np.float32) == limit - start)
    if ((np.abs(quotient - whole) <= rounded.error) & ~exact & (whole > 0)).any():
        return [splits.unjudged(), replace(values.unjudged(), any_shape=True)]
    return [splits, values]


def _partitions(levels: Sequence[Array], kinds: Sequence[str]) -> list[Array]:
    """The tensors that describe rows of these lengths in these ways."""
    first = [np.asarray(levels[0].size, np.int32)] if kinds[0] == "FIRST_DIM_SIZE" else []
    return first + [
        splits_of(level)
        if kind == "ROW_SPLITS"
        else np.repeat(np.arange(level.size, dtype=np.int32), level)
        for level, kind in zip(levels, kinds[len(first) :], strict=True)
    ]


def _lengths(partitions: Sequence[Array], kinds: Sequence[str], values: int) -> list[Array]:
    """The inverse of `_partitions`."""
    require(len(kinds) == len(partitions), "attrs.rowPartitionTypes: needs one for each partition")
    require(kinds[0] != "VALUE_ROWIDS", "attrs.rowPartitionTypes: start with FIRST_DIM_SIZE")
    levels: list[Array] = []
    count = partitions[0].size - 1
    for depth, (tensor, kind) in enumerate(zip(partitions, kinds, strict=True)):
        sized = kind == "FIRST_DIM_SIZE" and depth == 0
        require_int32(str(depth), tensor, 0 if sized else 1)
        if sized:
            count = int(tensor)
            continue
        if kind == "ROW_SPLITS":
            require_splits(str(depth), tensor, tensor.max(initial=0))
            levels.append(np.diff(tensor))
        else:
            require(kind == "VALUE_ROWIDS", f"attrs.rowPartitionTypes: can't use {kind} there")
            require((np.diff(tensor, prepend=0) >= 0).all(), f"inputs.{depth}: must ascend")
            levels.append(np.bincount(tensor, minlength=count))
        require(levels[-1].size == count, f"inputs.{depth}: must describe {count} rows")
        count = int(levels[-1].sum())
    require(levels and count == values, "inputs.values: must have as many as the partitions say")
    return levels


def _dense_calls(draw: Draw) -> Call:
    levels, shape = _nested_lengths(draw)
    kinds = ["ROW_SPLITS"] * len(levels)
    if draw.flag():
        inner = [draw.pick("VALUE_ROWIDS", "VALUE_ROWIDS", "ROW_SPLITS") for _ in levels[1:]]
        kinds = ["FIRST_DIM_SIZE", "VALUE_ROWIDS", *inner]
    natural = [levels[0].size, *(int(level.max(initial=0)) for level in levels)]
    sizes = [draw.pick(-1, -1, size, size + 1, max(size - 1, 0)) for size in natural]
    sizes += [draw.pick(-1, size) for size in shape[1:]]
    some = tuple(draw.pick(1, size) for size in shape[1:])
    default = draw.pick((), shape[1:], some) if draw.theme is not Theme.EMPTY else ()
    inputs = {
        "shape": int32_tensor(-1 if draw.one_in(6) else sizes),
        "values": draw.tensor(shape),
        "defaultValue": draw.tensor(default),
    }
    inputs |= {str(i): int32_tensor(tensor) for i, tensor in enumerate(_partitions(levels, kinds))}
    return Call(inputs, {"rowPartitionTypes": kinds})


def _dense_shrinks(case: Case) -> Iterator[Case]:
    kinds, values, shape = (
        case.attrs["rowPartitionTypes"],
        case.inputs["values"],
        case.inputs["shape"],
    )
    splits = [splits_of(level) for level in _lengths(_variadic(case), kinds, len(values))]
    if len(splits) > 1 or kinds != ["ROW_SPLITS"]:
        flat = _rebuilt(case, "values", splits[-1:], values)
        inner = shape[len(splits) - 1 :] if shape.ndim else shape
        yield flat.with_inputs({"shape": inner}).with_attrs({"rowPartitionTypes": ["ROW_SPLITS"]})
    if values.ndim > 1 and values.shape[-1]:
        default = case.inputs["defaultValue"]
        thinner = {
            "values": values[..., 0],
            "defaultValue": default[..., 0] if default.ndim else default,
        }
        yield case.with_inputs(thinner | {"shape": shape[:-1] if shape.ndim else shape})
    if shape.ndim and (shape != -1).any():
        yield case.with_inputs({"shape": np.full_like(shape, -1)})
    for fewer, rest in without_a_row(splits, values):
        yield _rebuilt(case, "values", _partitions([np.diff(s) for s in fewer], kinds), rest)


def _dense_traits(case: Case) -> Iterator[str]:
    if not case.inputs["shape"].ndim:
        yield "unknown-rank"
    if case.inputs["defaultValue"].size > 1:
        yield "default-tensor"


@op(
    "RaggedTensorToTensor",
    _dense_calls,
    ANY,
    differs='The inputs "0", "1", … are rowPartitionTensors.',
    fills=2,
    traits=_dense_traits,
    shrinks=_dense_shrinks,
)
def ragged_tensor_to_tensor(
    shape: Indices,
    values: Array,
    defaultValue: Array,
    *partitions: Indices,
    rowPartitionTypes: list[str],
) -> Array:
    require(values.ndim, "inputs.values: must have at least one axis")
    require(defaultValue.dtype == values.dtype, "inputs.defaultValue: must have the values' dtype")
    require(defaultValue.ndim < values.ndim, "inputs.defaultValue: must broadcast to one value")
    levels = _lengths(partitions, rowPartitionTypes, len(values))
    natural = [levels[0].size, *(level.max(initial=0) for level in levels), *values.shape[1:]]
    require_int32("shape", shape, 0, 1)
    fits = shape.size == len(natural) and shape.min() >= -1 if shape.ndim else shape == -1
    require(fits, f"inputs.shape: must be -1, or {len(natural)} sizes of which any may be -1")
    sizes = np.where(shape < 0, natural, shape)
    require(tuple(sizes[len(levels) + 1 :]) == values.shape[1:], "inputs.shape: must fit values")
    require_shape(sizes.tolist(), "inputs.shape")
    places = np.arange(levels[0].size)[None]
    for level in levels:
        places = np.vstack([np.repeat(places, level, axis=1), _columns(level)])
    kept = np.less(places.T, sizes[: len(places)]).all(axis=1)
    element = np.broadcast_to(defaultValue, values.shape[1:])
    dense = np.broadcast_to(element, sizes).copy()
    dense[tuple(places[:, kept])] = values[kept]
    return dense
