"""A whole op family: three ops, an idiom for the graphs suite, and a model format."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from kernelproof import UsageError
from kernelproof.authoring import (
    Array,
    Builder,
    CaseGraph,
    GraphModel,
    InputSpec,
    Kind,
    ModelFormat,
    family,
    idiom,
    op,
)


@op("tiny.Dense", shapes={"x": "rows depth", "weight": "depth width"}, kind=Kind.MATRIX_PRODUCT)
def dense(x: Array, weight: Array) -> Array:
    return x @ weight


@op("tiny.Rectify", shapes={"x": "rows width"}, kind=Kind.CLAMPS)
def rectify(x: Array) -> Array:
    return np.maximum(x, 0)


@op("tiny.Flip", shapes={"x": "rows width"}, kind=Kind.MOVES)
def flip(x: Array) -> Array:
    return x.T


@idiom("tiny.layer", ("float32",), joins=False)
def layer(g: Builder) -> Any:
    """Draw a dense layer and its activation, which a runtime is likely to fuse."""
    rows, depth, width = g.sizes(3)
    weight = g("Flip", g.weight([width, depth])) if g.flag() else g.weight([depth, width])
    return g("Rectify", g("Dense", g.input([rows, depth]), weight))


def read(path: Path) -> GraphModel:
    """Read a .tiny file: a graph as in a case file, and the shape of each input."""
    data = path.read_bytes()
    try:
        model = json.loads(data)
        inputs = [InputSpec(name, "float32", tuple(s)) for name, s in model["inputs"].items()]
        graph = CaseGraph.from_json(model)
    except (ValueError, KeyError) as error:
        raise UsageError(f"{path}: not a .tiny model ({error}); export it again") from None
    return GraphModel(str(path), data, inputs, graph)


def write(graph: CaseGraph, **options: Any) -> bytes:
    shapes = {name: graph.types[name][1] for name in sorted(graph.captured)}
    return json.dumps({"inputs": shapes, **graph.to_json()}).encode()


family("tiny", model_format=ModelFormat("a .tiny file", ".tiny", read, write))
