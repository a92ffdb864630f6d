"""The losses of a classifier, whose classes lie along axis 1."""

from functools import partial
from typing import Literal, TypeAlias

import numpy as np

from ...core import Array, Shape
from ..bounds import Arithmetic, Bounded, choose
from ..drawing import Call, Draw, Filler, Tensor, mapped, mostly
from ..op import require, require_covered
from ..ops.normalization import either
from ..signature import Indices
from .common import OUTPUTS, outside_graphs, require_dtype, require_like
from .dtypes import FLOATS, draw_index_dtype
from .reduction import log_softmax

Reduction: TypeAlias = Literal["mean", "sum", "none"]


def _calls(names: tuple[str, str, str], draw: Draw) -> Call:
    batch, classes, *rest = draw.shape(2, 5, limit=4200, empty=False)
    ignored = draw.pick(None, None, 0, -100, -1, classes)

    def labels(filler: Filler, dtype: str, shape: Shape) -> Array:
        chosen = filler.rng.integers(classes, size=shape)
        return (
            chosen
            if ignored is None
            else np.where(filler.rng.random(shape) < 0.25, ignored, chosen)
        )

    tensors = [draw.tensor((batch, classes, *rest))]
    tensors += [Tensor(draw_index_dtype(draw), (batch, *rest), labels)]
    tensors += [draw.tensor((classes,), mostly(mapped(np.abs)))] if draw.flag() else []
    attrs = {"ignore_index": ignored, "reduction": draw.pick("mean", "sum", "none")}
    return Call(dict(zip(names, tensors, strict=False)), attrs)


def _loss(
    fp: Arithmetic,
    log_chances: Bounded,
    labels: Array,
    weights: Array | None,
    ignore_index: int | None,
    reduction: str,
) -> Bounded:
    batch, classes, *rest = log_chances.shape
    require(labels.shape == (batch, *rest), f"inputs: the labels must have shape {[batch, *rest]}")
    counts = np.asarray(labels != ignore_index)
    places = np.where(counts, labels, 0)
    require(((places >= 0) & (places < classes)).all(), "inputs: a label names no class")
    require(weights is None or weights.shape == (classes,), "inputs: needs a weight for each class")
    shares = np.where(counts, 1 if weights is None else weights[places], 0).astype(np.float64)
    picked = fp.neg(log_chances.moved(lambda x: np.take_along_axis(x, places[:, None], 1)[:, 0]))
    weighted = picked if weights is None else fp.mul(picked, shares)
    losses = choose(counts, weighted, fp.of(0.0))
    if reduction == "none":
        return losses
    total = fp.sum(losses.moved(np.ravel))
    if reduction == "sum":
        return total
    weight = fp.sum(shares)
    mean = either(fp.div(total, weight), fp.sum(fp.div(losses, weight).moved(np.ravel)))
    return mean.leave_open("the mean of no weight", weight.value == 0)


def _require_scores(name: str, scores: Array) -> None:
    require_covered(scores.ndim >= 2 and scores.size, f"inputs.{name}: needs a batch and classes")


@outside_graphs(
    "onnx.NegativeLogLikelihoodLoss",
    partial(_calls, ("input", "target", "weight")),
    FLOATS,
    bound="inherited from Σ weight·loss / Σ weight",
    summed=True,
)
def negative_log_likelihood(
    fp: Arithmetic,
    input: Array,
    target: Indices,
    weight: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
) -> Bounded:
    _require_scores("input", input)
    require_dtype("target", target, "int64", "int32")
    require_like(input, weight=weight)
    return _loss(fp, fp.of(input), target, weight, ignore_index, reduction)


def _cross_entropy_calls(draw: Draw) -> Call:
    call = _calls(("scores", "labels", "weights"), draw)
    return Call(call.inputs, {**call.attrs, "outputs": draw.pick(1, 1, 2)})


@outside_graphs(
    "onnx.SoftmaxCrossEntropyLoss",
    _cross_entropy_calls,
    FLOATS,
    bound="inherited from LogSoftmax and NegativeLogLikelihoodLoss",
    differs=OUTPUTS,
    summed=True,
)
def cross_entropy(
    fp: Arithmetic,
    scores: Array,
    labels: Indices,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: Reduction = "mean",
    outputs: Literal[1, 2] = 1,
) -> list[Bounded]:
    _require_scores("scores", scores)
    require_dtype("labels", labels, "int64", "int32")
    require_like(scores, weights=weights)
    log_chances = log_softmax(fp, scores, axis=1)
    loss = _loss(fp, fp.of(log_chances), labels, weights, ignore_index, reduction)
    return [loss, log_chances][:outputs]
