"""ATen's softmax, normalisations and losses, and their gradients."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ..bounds.arithmetic import finite_magnitude
from ..formulas.reductions import merged_in_range
from ..formulas.tracked import Tracked
from .elementwise import exp, rsqrt
from .indexing import plus, scatter_reduce
from .layout import with_part, zeros_beside
from .narrow import as_read_by
from .reductions import loss_total, shifted, total
from .table import Form, Held, covers, unrounded

_NO_REDUCTION, _MEAN = 0, 1  # of a loss
_BAG_MODES = ("sum", "mean", "amax")


@covers("_softmax", Form.SUMS)
def softmax(x: Tracked, dim: int, half_to_float: bool = False, *, held: Held = unrounded) -> Any:
    powers = exp(shifted(x, dim)[0])
    result = held(powers) / total(powers, dim, True)
    result.origin = replace(result.origin, exp_of=powers.origin.exp_of)  # for `as_read_by`
    return result


@covers("_safe_softmax", Form.SUMS)
def softmax_or_zeros(x: Tracked, dim: int, dtype: Any = None) -> Any:
    is_hidden = (x.value == -np.inf).all(dim, keepdims=True)
    return np.where(is_hidden, 0.0, softmax(x, dim)) if is_hidden.any() else softmax(x, dim)


@covers("_log_softmax", Form.SUMS)
def log_softmax(
    x: Tracked, dim: int, half_to_float: bool = False, *, held: Held = unrounded
) -> Any:
    """Return x − logsumexp, as a fused kernel does. PyTorch's own stores the sum and its log."""
    lowered, shift = shifted(x, dim)
    return x - (held(np.log(held(total(exp(lowered), dim, True)))) + shift)


@covers("_softmax_backward_data", Form.SUMS)
def softmax_backward(gradient: Any, y: Any, dim: int, input_dtype: Any = None) -> Any:
    return as_read_by(y, 0) * (gradient - total(as_read_by(gradient, 0) * y, dim, True))


@covers("_log_softmax_backward_data", Form.SUMS)
def log_softmax_backward(gradient: Any, y: Any, dim: int, input_dtype: Any = None) -> Any:
    return gradient - np.exp(y) * total(gradient, dim, True)


def _class_weights(x: Tracked, target: Tracked, weight: Any, ignored: int) -> tuple[Any, Any, Any]:
    """Return the places of the labels that count, a mask of those, and their weights."""
    labels = np.asarray(target)
    counts = labels != ignored
    grid: list[Any] = list(np.indices(labels.shape, sparse=True))
    grid.insert(min(labels.ndim, 1), np.where(counts, labels, 0))
    ones = Tracked.exact(x.run, np.ones(labels.shape, x.dtype))
    return tuple(grid), counts, ones if weight is None else weight[np.where(counts, labels, 0)]


@covers("nll_loss_forward nll_loss2d_forward", Form.SUMS)
def negative_log_likelihood(
    x: Any,
    target: Tracked,
    weight: Any,
    reduction: int,
    ignore_index: int,
    *,
    held: Held = unrounded,
) -> tuple[Any, Any]:
    places, counts, weights = _class_weights(x, target, weight, ignore_index)
    losses = np.where(counts, -x[places] if weight is None else held(-x[places] * weights), 0.0)
    if reduction == _NO_REDUCTION and target.ndim:
        return losses, 0.0
    loss, divisor = (loss_total(part, held) for part in (losses, np.where(counts, weights, 0.0)))
    return held(loss) / held(divisor) if reduction == _MEAN else loss, divisor


@covers("nll_loss_backward nll_loss2d_backward", Form.ROUNDS)
def negative_log_likelihood_backward(
    gradient: Any,
    x: Tracked,
    target: Tracked,
    weight: Any,
    reduction: int,
    ignore_index: int,
    divisor: Any,
    *,
    held: Held = unrounded,
) -> Tracked:
    places, counts, weights = _class_weights(x, target, weight, ignore_index)
    each = -gradient / divisor if reduction == _MEAN else -gradient
    each = each if weight is None else held(each) * weights
    return with_part(zeros_beside(x, x.shape), places, np.where(counts, each, 0.0))


def _normalised(
    x: Any, axes: Sequence[int], eps: float, held: Held = unrounded
) -> tuple[Any, Any, Any]:
    """Return `x` normalised over some axes, its mean, and the reciprocal of its deviation."""
    mean = np.mean(x, tuple(axes), keepdims=True)
    centred = x - mean
    variance = np.mean(centred * centred, tuple(axes), keepdims=True)
    count = x.size // max(variance.size, 1)
    # The sum of squares is `count` times the variance, so the variance's limit is that much lower.
    inverse = rsqrt(merged_in_range(variance, count * count) + eps)
    return (centred if held is unrounded else x - held(mean)) * held(inverse), mean, inverse


def _affine(x: Any, weight: Any, bias: Any, held: Held) -> Any:
    """Return x·weight + bias. A usual fused kernel rounds `x` first."""
    scaled = x if weight is None else held(x) * weight
    return scaled if bias is None else scaled + bias


def _folding(y: Any, bias: Any) -> Any:
    """Allow for a kernel that folds the mean into the bias, which rounds the bias once more.

    The bound of the mean covers the products that cancel in that form.
    """
    if bias is None:
        return y
    wide = y.run.arithmetic("float64" if y.type_name == "float64" else "float32")
    return plus(y, np.broadcast_to(wide.u * finite_magnitude(bias.value), y.shape))


def _gradient_of_normalised(gradient: Any, normalised: Any, inverse: Any, axes: Any) -> Any:
    along = np.mean(gradient * normalised, tuple(axes), keepdims=True)
    centred = gradient - np.mean(gradient, tuple(axes), keepdims=True)
    return (centred - normalised * along) * inverse


def _by_channel(parameter: Any, x: Any) -> Any:
    return None if parameter is None else parameter.reshape(-1, *[1] * (x.ndim - 2))


def _beside_channels(x: Any) -> tuple[int, ...]:
    return (0, *range(2, x.ndim))


@covers("native_layer_norm", Form.SUMS)
def layer_norm(
    x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: float, *, held: Held = unrounded
) -> Any:
    normalised, mean, inverse = _normalised(x, range(-len(shape), 0), eps)
    return _affine(normalised, weight, bias, held), mean, inverse


@covers("native_layer_norm_backward", Form.SUMS)
def layer_norm_backward(
    gradient: Any, x: Any, shape: Sequence[int], mean: Any, inverse: Any, weight: Any, *rest: Any
) -> Any:
    normalised, rows = (x - mean) * inverse, tuple(range(x.ndim - len(shape)))
    scaled = gradient if weight is None else gradient * weight
    of_x = _gradient_of_normalised(scaled, normalised, inverse, range(-len(shape), 0))
    return of_x, np.sum(gradient * normalised, rows), np.sum(gradient, rows)


@covers("native_group_norm", Form.SUMS)
def group_norm(
    x: Any,
    weight: Any,
    bias: Any,
    n: int,
    c: int,
    area: int,
    group: int,
    eps: float,
    *,
    held: Held = unrounded,
) -> Any:
    normalised, mean, inverse = _normalised(x.reshape(n, group, c // group * area), [2], eps)
    parameters = (_by_channel(weight, x), _by_channel(bias, x))
    y = _affine(normalised.reshape(x.shape), *parameters, held)
    return _folding(y, parameters[1]), mean, inverse


@covers("native_group_norm_backward", Form.SUMS)
def group_norm_backward(
    gradient: Any, x: Any, mean: Any, inverse: Any, weight: Any, *rest: Any
) -> Any:
    grouped, inverse = (*mean.shape, x.size // max(mean.size, 1)), inverse[..., None]
    normalised, others = (x.reshape(grouped) - mean[..., None]) * inverse, _beside_channels(x)
    scaled = gradient if weight is None else gradient * _by_channel(weight, x)
    of_x = _gradient_of_normalised(scaled.reshape(grouped), normalised, inverse, [2])
    of_weight = np.sum(gradient * normalised.reshape(x.shape), others)
    return of_x.reshape(x.shape), of_weight, np.sum(gradient, others)


@covers("native_batch_norm _native_batch_norm_legit", Form.SUMS)
def batch_norm(
    x: Any,
    weight: Any,
    bias: Any,
    mean: Any,
    variance: Any,
    training: bool,
    momentum: float,
    eps: float,
    *,
    held: Held = unrounded,
) -> Any:
    """Return the output and the batch's statistics. It doesn't update the running ones."""
    parameters = (_by_channel(weight, x), _by_channel(bias, x))
    if training:
        normalised, mean, inverse = _normalised(x, _beside_channels(x), eps, held)
        return _folding(_affine(normalised, *parameters, held), parameters[1]), mean, inverse
    mean, inverse = _by_channel(mean, x), rsqrt(_by_channel(variance, x) + eps)
    y = _affine((x - mean) * inverse, *parameters, held)
    # A kernel may fold the statistics into one factor and one term, whose products then cancel.
    factor = inverse if weight is None else inverse * parameters[0]
    folded = x * factor + (-mean * factor if bias is None else parameters[1] - mean * factor)
    return plus(y, np.fmax(folded.error - y.error, 0)), np.zeros(0), np.zeros(0)


@covers("_native_batch_norm_legit.no_stats", Form.SUMS)
def batch_norm_alone(x: Any, weight: Any, bias: Any, *options: Any, held: Held = unrounded) -> Any:
    return batch_norm(x, weight, bias, None, None, *options, held=held)


@covers("_native_batch_norm_legit_no_training", Form.SUMS)
def frozen_batch_norm(*given: Any, held: Held = unrounded) -> Any:
    x, weight, bias, mean, variance, momentum, eps = given
    return batch_norm(x, weight, bias, mean, variance, False, momentum, eps, held=held)


@covers("native_batch_norm_backward", Form.SUMS)
def batch_norm_backward(gradient: Any, x: Any, weight: Any, *given: Any) -> Any:
    running_mean, running_variance, mean, inverse, training, eps, _ = given
    if not training:
        mean, inverse = running_mean, rsqrt(running_variance + eps)
    inverse, others = _by_channel(inverse, x), _beside_channels(x)
    normalised = (x - _by_channel(mean, x)) * inverse
    of_x = gradient if weight is None else gradient * _by_channel(weight, x)
    of_x = (
        _gradient_of_normalised(of_x, normalised, inverse, others) if training else of_x * inverse
    )
    return of_x, np.sum(gradient * normalised, others), np.sum(gradient, others)


@covers("native_dropout", Form.ROUNDS)
def dropout(x: Tracked, p: float, train: bool | None) -> Any:
    if p and train is not False:
        x.run.refuse("aten.native_dropout in training")
    return x, np.ones(x.shape, bool)


@covers("_embedding_bag _embedding_bag_forward_only", Form.SUMS)
def embedding_bag(
    weight: Any,
    indices: Tracked,
    offsets: Tracked,
    scale_grad_by_freq: bool = False,
    mode: int = 0,
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: int = -1,
) -> Any:
    """Return the bags alone. Its other results are for its own backward pass."""
    ids, starts = np.asarray(indices), np.asarray(offsets)
    bags, count = (
        np.searchsorted(starts, range(len(ids)), "right") - 1,
        len(starts) - include_last_offset,
    )
    rows = weight[ids] if per_sample_weights is None else weight[ids] * per_sample_weights[:, None]
    kept = (ids != padding_idx) & (bags < count)
    index = Tracked.exact(weight.run, np.broadcast_to(bags[kept, None], rows[kept].shape))
    empty = zeros_beside(weight, (count, weight.shape[1]))
    return scatter_reduce(empty, 0, index, rows[kept], _BAG_MODES[mode], include_self=False)
