"""The layers of linear-time language models, which carry a state of fixed size between calls."""

from typing import Any, Literal

import numpy as np

from ...core import Array, dtype_name
from ..bounds import Arithmetic, Bounded, function
from ..bounds.bounded import stacked
from ..drawing import Call, Draw, Tensor, between, mapped
from ..op import require, require_covered, require_shape
from ..ops.normalization import either, inverse_root
from ..signature import Later
from .activations import swish_of
from .attention_steps import with_heads
from .common import (
    OUTPUTS,
    draws_later_form,
    in_dtype,
    narrowed,
    outside_graphs,
    require_dtype,
    require_like,
)
from .dtypes import FLOATS, without

_DTYPES = without(FLOATS, "float64")


def _convolution_calls(draw: Draw) -> Call:
    batch, channels, length = draw.sizes(3, limit=4200, empty=False)
    taps = draw.pick(4, 4, 2, 3, 1)
    inputs = {"input": draw.tensor((batch, channels, draw.pick(length, length, 1)))}
    inputs["weight"] = draw.tensor((channels, 1, taps))
    inputs |= {"bias": draw.tensor((channels,))} if draw.flag() else {}
    inputs |= {"past_state": draw.tensor((batch, channels, taps - 1))} if draw.flag() else {}
    return Call(inputs, {"activation": draw.pick("none", "silu", "swish")})


@outside_graphs(
    "onnx.CausalConvWithState",
    _convolution_calls,
    _DTYPES,
    bound="a sum of k products, and then Swish's",
    summed=True,
)
def causal_convolution(
    fp: Arithmetic,
    input: Array,
    weight: Array,
    bias: Array | None = None,
    past_state: Array | None = None,
    *,
    activation: Literal["none", "silu", "swish"] = "none",
    dilation: Later[int] = 1,
) -> list[Bounded]:
    require_like(input, weight=weight, bias=bias, past_state=past_state)
    require(input.ndim == weight.ndim == 3 and dilation > 0, "inputs: must have rank 3")
    (batch, channels, length), taps = input.shape, weight.shape[2]
    require(
        weight.shape[:2] == (channels, 1) and taps, "inputs.weight: needs taps for each channel"
    )
    require(bias is None or bias.shape == (channels,), "inputs.bias: needs one for each channel")
    require_shape(held := (batch, channels, (taps - 1) * dilation))
    past = np.zeros(held, input.dtype) if past_state is None else past_state
    require(past.shape == held, f"inputs.past_state: must have shape {list(held)}")
    history = np.concatenate([past, input], 2)

    def convolved(x: Array, w: Array) -> Any:
        return sum(x[..., tap * dilation :][..., :length] * w[..., tap] for tap in range(taps))

    y = fp.sums(
        convolved, history, weight, terms=taps, bias=None if bias is None else bias[:, None]
    )
    return [
        y if activation == "none" else swish_of(fp, y, 1.0),
        Bounded.exact(history[..., length:]),
    ]


def _linear_attention_calls(draw: Draw) -> Call:
    size, value_size, tokens = draw.sizes(3, limit=600, empty=False)
    tokens = draw.pick(1, min(tokens, 9), 5)
    batch, heads, group = draw.pick(1, 1, 2), draw.pick(1, 2, 3), draw.pick(1, 1, 2)
    rule = draw.pick("linear", "gated", "delta", "gated_delta")
    # A delta rule is stable only for keys no longer than 1.
    short = mapped(lambda x: np.tanh(np.nan_to_num(x.astype(np.float64))) / np.sqrt(size))
    inputs = {
        "query": draw.tensor((batch, tokens, heads * group * size)),
        "key": draw.tensor((batch, tokens, heads * size), short if "delta" in rule else None),
        "value": draw.tensor((batch, tokens, heads * value_size)),
    }
    if draw.flag():
        dtype = draw.pick(draw.dtype, draw.dtype, "float32")
        inputs["past_state"] = Tensor(dtype, (batch, heads, size, value_size))
    if "gated" in rule:
        inputs["decay"] = draw.tensor((batch, tokens, heads * draw.pick(1, size)), between(-2, 0))
    if "delta" in rule:
        inputs["beta"] = draw.tensor((batch, tokens, draw.pick(heads, 1)), between(0, 1))
    attrs = {"q_num_heads": heads * group, "kv_num_heads": heads, "update_rule": rule}
    if draws_later_form(draw, 12):
        attrs |= {"outputs": 3, "v_num_heads": heads if group == 1 else 0}
    return Call(inputs, attrs | {"scale": draw.pick(0.0, 0.0, 1.0, 0.25)})


def _by_head(name: str, x: Array, heads: int, tokens: tuple[int, ...]) -> Array:
    """Return a tensor as [batch, head, token, feature]. It may have no tokens."""
    require(x.ndim == 3 and x.shape[:2] == tokens, f"inputs.{name}: must have query's tokens")
    return (
        with_heads(name, x, heads)
        if tokens[1]
        else x.reshape(tokens[0], heads, 0, x.shape[2] // heads)
    )


@outside_graphs(
    "onnx.LinearAttention",
    _linear_attention_calls,
    _DTYPES,
    bound="inherited from its recurrence, a token at a time and in float32",
    differs=OUTPUTS,
    summed=True,
    stretches=False,
)
def linear_attention(
    fp: Arithmetic,
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    chunk_size: int = 64,
    kv_num_heads: int,
    q_num_heads: int,
    scale: float = 0.0,
    update_rule: Literal["linear", "gated", "delta", "gated_delta"] = "gated_delta",
    v_num_heads: Later[int] = 0,
    outputs: Literal[2, 3] = 2,
) -> list[Bounded]:
    require_like(query, key=key, value=value, decay=decay, beta=beta)
    require_covered(query.ndim == 3 and len(query), "inputs.query: must have rank 3 and a batch")
    require((decay is not None) == ("gated" in update_rule), "inputs.decay: goes with a gated rule")
    require((beta is not None) == ("delta" in update_rule), "inputs.beta: goes with a delta rule")
    heads, tokens = v_num_heads or kv_num_heads, query.shape[:2]
    fits = min(q_num_heads, kv_num_heads, heads, chunk_size) > 0 and not heads % kv_num_heads
    fits = fits and (q_num_heads == kv_num_heads if v_num_heads else not q_num_heads % heads)
    require(fits, "attrs: the numbers of heads don't fit")
    readers = max(q_num_heads, heads)
    q = _by_head("query", query, q_num_heads, tokens).repeat(readers // q_num_heads, 1)
    k = _by_head("key", key, kv_num_heads, tokens).repeat(heads // kv_num_heads, 1)
    v = _by_head("value", value, heads, tokens)
    require(q.shape[3] == k.shape[3], "inputs.key: its heads must be as wide as query's")
    require_shape(held := (len(q), heads, k.shape[3], v.shape[3]))
    require_shape((*tokens, readers, v.shape[3] * (k.shape[3] if outputs == 3 else 1)))
    past = np.zeros(held, query.dtype) if past_state is None else past_state
    require_dtype("past_state", past, *_DTYPES)
    require(past.shape == held, f"inputs.past_state: must have shape {list(held)}")
    gates = None if decay is None else _by_head("decay", decay, heads, tokens)
    require(
        gates is None or gates.shape[3] in (1, k.shape[3]), "inputs.decay: doesn't fit the heads"
    )
    require(
        beta is None or beta.shape in ((*tokens, 1), (*tokens, heads)), "inputs.beta: doesn't fit"
    )

    wide, size = in_dtype(fp, "float32"), k.shape[3]
    factor = wide.of(scale) if scale else inverse_root(wide, float(size))
    state, states, reads = wide.of(past), [], []
    for t in range(tokens[1]):
        if gates is not None:
            state = wide.mul(function(wide, "exp", gates[:, :, t, :, None]), state)
        written = wide.of(v[:, :, t, None])
        if beta is not None:
            recalled = wide.sums(np.matmul, k[:, :, t, None], state, terms=size)
            written = wide.mul(beta[:, t, :, None, None], wide.sub(written, recalled))
        states.append(state := wide.add(state, wide.mul(k[:, :, t, :, None], written)))
        shared, asking = state.moved(lambda x: x.repeat(readers // heads, 1)), q[:, :, t, None]
        late = wide.mul(factor, wide.sums(np.matmul, asking, shared, terms=size))
        reads.append(
            either(late, wide.sums(np.matmul, wide.mul(factor, asking), shared, terms=size))
        )
    y = stacked(reads, (len(q), readers, 1, v.shape[3]), wide.dtype)
    y = y.moved(lambda x: x.swapaxes(0, 1).reshape(*tokens, readers * v.shape[3]))
    every = stacked(states[: len(states) * (outputs == 3)], held, wide.dtype)
    stored = in_dtype(fp, dtype_name(past))
    results = [narrowed(stored, x) for x in (state, every.moved(lambda x: x.swapaxes(0, 1)))]
    # A kernel that works by chunks meets the other tokens of a chunk in another order.
    is_special = not all(np.isfinite(x).all() for x in (q, k, v, past))
    reason = "an infinity or NaN in a recurrence"
    return [x.leave_open(reason, is_special) for x in (narrowed(fp, y), *results)][:outputs]
