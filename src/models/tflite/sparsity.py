"""Sparse weights: a tensor is cut in blocks, and some of its dimensions are held as in CSR."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...core import Array, Shape
from ...reference.op import require
from .schema import listed, number_of, table

_SPARSE = number_of("DimensionType", "SPARSE_CSR")
_INT32 = number_of("SparseIndexVector", "Int32Vector")
_MOST_ELEMENTS = 2**28


def _places(shape: Shape, block_map: Sequence[int], block_sizes: Sequence[int]) -> Array:
    """Return each element's flat index, in an array whose last axes run within a block."""
    blocks = dict(zip(block_map, block_sizes, strict=True))
    split = [part for axis, size in enumerate(shape) for part in _parts(size, blocks.get(axis))]
    inner = [axis + 1 + sorted(blocks).index(axis) for axis in block_map]
    places = np.arange(math.prod(shape), dtype=np.int32).reshape(split)
    return np.moveaxis(places, inner, range(len(shape), len(split)))


def _parts(size: int, block: int | None) -> list[int]:
    return [size] if block is None else [size // block, block]


def expanded(values: Array, shape: Shape, sparsity: Any) -> tuple[Array, dict[str, list[int]]]:
    """Return a sparse tensor in full, and the attributes of a DENSIFY that holds it so."""
    require(math.prod(shape) <= _MOST_ELEMENTS, f"is past the limit of {_MOST_ELEMENTS:,} elements")
    order, block_map = listed(sparsity.traversalOrder), listed(sparsity.blockMap)
    dimensions = dict(zip(order, sparsity.dimMetadata, strict=True))
    sizes = [dimensions[len(shape) + place].denseSize for place in range(len(block_map))]
    places, reached = _places(shape, block_map, sizes).transpose(order), np.zeros(1, np.int64)
    for size, dimension in zip(places.shape, dimensions.values(), strict=True):
        if dimension.format == _SPARSE:
            counts = np.diff(dimension.arraySegments.values.astype(np.int64))
            require(
                counts.sum() == len(indices := dimension.arrayIndices.values), "has odd segments"
            )
            reached = np.repeat(reached, counts) * size + indices
        else:
            reached = (reached[:, None] * size + np.arange(size)).ravel()
    dense = np.zeros(places.size, values.dtype)
    dense[places.ravel()[reached]] = values
    sparse = [axis for axis, dimension in dimensions.items() if dimension.format == _SPARSE]
    attrs = {"sparse_dimensions": sparse, "block_map": block_map, "block_sizes": sizes}
    return dense.reshape(shape), attrs


def compressed(
    x: Array, sparse_dimensions: list[int], block_map: list[int], block_sizes: list[int]
) -> tuple[Array, Any]:
    """Return the values that a file holds of a tensor, and its table of sparsity."""
    blocks = x.ravel()[_places(x.shape, block_map, block_sizes)]
    reached, dimensions = np.zeros(1, np.int64), []
    for axis, size in enumerate(blocks.shape):
        children = reached[:, None] * size + np.arange(size)
        if axis not in sparse_dimensions:
            dimensions.append(table("DimensionMetadata", denseSize=size))
            reached = children.ravel()
            continue
        kept = (blocks != 0).reshape(math.prod(blocks.shape[: axis + 1]), -1).any(1)[children]
        segments, indices = np.append(0, kept.sum(1).cumsum()), kept.nonzero()[1]
        vectors = {
            name: table("Int32Vector", values=values.astype(np.int32))
            for name, values in (("arraySegments", segments), ("arrayIndices", indices))
        }
        types = {"arraySegmentsType": _INT32, "arrayIndicesType": _INT32}
        dimensions.append(table("DimensionMetadata", format=_SPARSE, **vectors, **types))
        reached = children[kept]
    order = list(range(blocks.ndim))
    sparsity = table("SparsityParameters", traversalOrder=order, dimMetadata=dimensions)
    sparsity.blockMap = block_map or None
    return blocks.ravel()[reached], sparsity
