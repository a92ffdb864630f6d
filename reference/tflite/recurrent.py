"""One step of an LSTM with LiteRT's full kernel, which keeps its state between invocations."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import numpy as np

from ...core import Array, Case, Shape
from ..bounds import Arithmetic, Bounded, function
from ..bounds.functions import root
from ..drawing import Call, Draw, between
from ..op import require, require_covered, require_shape
from .declaring import builtin, require_rank

_EPSILON = 1e-8  # of its layer norm
_MOST_INVOCATIONS = 4
_GATES = "ifco"  # input, forget, cell and output

Weight = Array | None


def _shapes(batch: int, depth: int, cells: int, width: int) -> dict[str, Shape]:
    """Return the shape of every operand. The gates' weights on x are w, and on the state r."""
    each = {"w": (cells, depth), "r": (cells, width), "bias": (cells,), "norm": (cells,)}
    shapes: dict[str, Shape] = {"x": (batch, depth)}
    shapes |= {f"{kind}_{gate}": shape for kind, shape in each.items() for gate in _GATES}
    shapes |= {f"peep_{gate}": (cells,) for gate in "ifo"}
    return shapes | {"projection": (width, cells), "projection_bias": (width,)}


def _calls(draw: Draw) -> Call:
    batch, depth, cells = draw.sizes(3, limit=600, empty=False)
    left_out = [part for part in ("_i", "peep", "norm", "projection") if draw.flag()]
    left_out += ["projection_bias"] * draw.flag()
    cells = min(max(cells, 3), 40)
    shapes = _shapes(batch, depth, cells, cells if "projection" in left_out else draw.integer(1, 5))
    inputs = {
        port: draw.tensor(shape, between(-1, 1))
        for port, shape in shapes.items()
        if not any(port.startswith(part) or port.endswith(part) for part in left_out)
    }
    attrs = {name: draw.pick(0.0, 0.0, 0.5) for name in ("cell_clip", "proj_clip")}
    return Call(inputs, attrs | {"invocations": draw.pick(1, 2, 2, 3)})


def _traits(case: Case) -> Iterator[str]:
    cells, width = case.inputs["r_f"].shape
    yield from ["projection-widens"] * (width > cells)


def _parts_left_out(case: Case) -> Iterator[Case]:
    for part in ("_i", "peep", "norm"):
        kept = {port: x for port, x in case.inputs.items() if part not in port}
        yield replace(case, inputs=kept)


@builtin(
    "LSTM",
    _calls,
    bound="inherited from its gates, over a few invocations from a state of zeros",
    fills=1,
    traits=_traits,
    shrinks=_parts_left_out,
    stretches=False,
    graph_dtypes=(),
)
def lstm(
    fp: Arithmetic,
    x: Array,
    w_f: Array,
    w_c: Array,
    w_o: Array,
    r_f: Array,
    r_c: Array,
    r_o: Array,
    bias_f: Array,
    bias_c: Array,
    bias_o: Array,
    w_i: Weight = None,
    r_i: Weight = None,
    bias_i: Weight = None,
    peep_i: Weight = None,
    peep_f: Weight = None,
    peep_o: Weight = None,
    projection: Weight = None,
    projection_bias: Weight = None,
    norm_i: Weight = None,
    norm_f: Weight = None,
    norm_c: Weight = None,
    norm_o: Weight = None,
    *,
    fused_activation_function: Literal["TANH"] = "TANH",
    cell_clip: float = 0,
    proj_clip: float = 0,
    invocations: int = 1,
) -> Bounded:
    given = {port: value for port, value in locals().items() if isinstance(value, np.ndarray)}
    _require_valid(given)
    require(0 < invocations <= _MOST_INVOCATIONS, "attrs.invocations: must be from 1 to 4")
    require(min(cell_clip, proj_clip) >= 0, "attrs.cell_clip: must not be negative")

    def product(vectors: Bounded | Array, weights: Array, bias: Weight = None) -> Bounded:
        return fp.sums(np.matmul, vectors, weights.T, terms=weights.shape[1], bias=bias)

    def gate(name: str, kind: str = "sigmoid") -> Bounded:
        total = fp.add(product(x, given[f"w_{name}"]), product(output, given[f"r_{name}"]))
        if f"peep_{name}" in given:
            total = fp.add(total, fp.mul(cell, given[f"peep_{name}"]))
        if f"norm_{name}" in given:
            total = fp.mul(_normalized(fp, total), given[f"norm_{name}"])
        # A kernel may add the parts in any order, each of which rounds at most their whole size.
        parts = np.abs(x) @ np.abs(given[f"w_{name}"]).T + np.abs(given[f"bias_{name}"])
        total = fp.add(total, given[f"bias_{name}"]).widened(fp.gamma(x.shape[1] + 4) * parts)
        return function(fp, kind, total)

    output, cell = (fp.of(np.zeros((len(x), size), x.dtype)) for size in r_f.shape[::-1])
    for _ in range(invocations):
        kept = gate("f")
        added = fp.mul(fp.sub(1.0, kept) if w_i is None else gate("i"), gate("c", "tanh"))
        cell = _clipped(fp, fp.add(fp.mul(kept, cell), added), cell_clip)
        output = fp.mul(gate("o"), function(fp, "tanh", cell))
        if projection is not None:
            output = _clipped(fp, product(output, projection, projection_bias), proj_clip)
    return output


def _require_valid(given: dict[str, Array]) -> None:
    require_rank(2, **{port: given[port] for port in ("x", "w_f", "r_f")})
    shapes = _shapes(*given["x"].shape, *given["r_f"].shape)
    for port, x in given.items():
        require(x.dtype == np.float32, f"inputs.{port}.dtype: must be float32")
        require(x.size and x.shape == shapes[port], f"inputs.{port}: must be {list(shapes[port])}")
    gates = [gate for gate in _GATES if f"w_{gate}" in given]
    for kind in ("r", "bias", "peep", "norm"):
        wanted = {f"{kind}_{gate}" for gate in gates} & shapes.keys()
        own = {port for port in given if port.startswith(f"{kind}_")}
        is_whole = own == wanted or (not own and kind in ("peep", "norm"))
        require_covered(is_whole, f"inputs: each gate needs its {kind}")
    is_square = len(set(given["r_f"].shape)) == 1 and "projection_bias" not in given
    require("projection" in given or is_square, "inputs.projection: is missing")
    require_shape((len(given["x"]), given["r_f"].shape[1]))


def _normalized(fp: Arithmetic, x: Bounded) -> Bounded:
    count = float(x.shape[1])
    centred = fp.sub(x, fp.div(fp.sum(x, 1, keepdims=True), count))
    variance = fp.div(fp.sum(fp.mul(centred, centred), 1, keepdims=True), count)
    return fp.mul(centred, root(fp, "rsqrt", fp.add(variance, _EPSILON)))


def _clipped(fp: Arithmetic, x: Bounded, limit: float) -> Bounded:
    limit = float(np.float32(limit))
    return replace(fp.clip(x, -limit, limit), slack=None) if limit else x
