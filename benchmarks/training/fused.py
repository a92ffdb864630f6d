"""Training kernels as fused ones are written: in float32, by tiles, with a backward pass by hand.

Each is built with the name of one fault, or with none. They read their inputs through `_load`,
which is where a kernel that ignores strides goes wrong.
"""

import math

import torch

EPSILON = 1e-6
IGNORED = -100
TILE = 64


def _load(x, ignoring_strides=False):
    if ignoring_strides:
        x = x.as_strided(x.shape, torch.empty(x.shape, device="meta").stride())
    return x.float() if x.is_floating_point() else x


def _function(forward, backward):
    """Return a differentiable function. `forward` gives its output, and then what it saves."""

    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(context, *inputs):
            output, *saved = forward(*inputs)
            context.save_for_backward(*saved)
            return output

        @staticmethod
        def backward(context, gradient):
            return backward(gradient, *context.saved_tensors)

    return Kernel.apply


def _sum_of_tiles(rows, dtype=torch.float32, whole_only=False):
    """Add up rows tile by tile, as programs do with atomic additions to a buffer of `dtype`."""
    total, count = rows.new_zeros(rows.shape[1:], dtype=dtype), len(rows)
    for tile in rows[: count // TILE * TILE if whole_only and count > TILE else count].split(TILE):
        total += tile.sum(0)
    return total


def rms_norm(fault=""):
    def forward(x, weight):
        wide = _load(x, fault == "row stride ignored")
        mean = (wide * wide).mean(-1, keepdim=True)
        inverse = (mean + EPSILON).rsqrt()
        if fault == "epsilon outside the root":
            inverse = 1 / (mean.sqrt() + EPSILON)
        return (wide * inverse).to(x.dtype) * weight, x, weight, inverse

    def backward(dy, x, weight, inverse):
        dy = _load(dy, fault == "upstream gradient's strides ignored")
        normalised, scaled = _load(x) * inverse, dy * _load(weight)
        dx = (scaled - normalised * (scaled * normalised).mean(-1, keepdim=True)) * inverse
        held = x.dtype if fault == "dweight summed in 16 bits" else torch.float32
        return dx.to(x.dtype), _sum_of_tiles(dy * normalised, held).to(x.dtype)

    return _function(forward, backward)


def layer_norm(fault=""):
    def forward(x, weight, bias):
        wide = _load(x)
        mean = wide.mean(-1, keepdim=True)
        variance = (wide - mean).square().mean(-1, keepdim=True)
        if fault == "variance in one pass":
            variance = (wide.square().mean(-1, keepdim=True) - mean * mean).clamp(min=0)
        inverse = (variance + EPSILON).rsqrt()
        y = (wide - mean) * inverse * _load(weight) + _load(bias)
        return y.to(x.dtype), x, weight, mean, inverse

    def backward(dy, x, weight, mean, inverse):
        dy, normalised, width = _load(dy), (_load(x) - mean) * inverse, x.shape[-1]
        if fault == "means over the padded width" and width > TILE:
            width = -(-width // 8) * 8
        scaled = dy * _load(weight)
        along = (scaled * normalised).sum(-1, keepdim=True) / width
        dx = (scaled - scaled.sum(-1, keepdim=True) / width - normalised * along) * inverse
        dbias = _sum_of_tiles(dy, whole_only=fault == "dbias misses the last tile")
        return dx.to(x.dtype), _sum_of_tiles(dy * normalised).to(x.dtype), dbias.to(x.dtype)

    return _function(forward, backward)


def softmax(fault=""):
    def forward(x):
        wide = _load(x)
        top = wide.amax(-1, keepdim=True)
        powers = (wide - (top.clamp(min=0) if fault == "maximum starts at zero" else top)).exp()
        y = (powers / powers.sum(-1, keepdim=True)).to(x.dtype)
        return y, y

    def backward(dy, y):
        terms = _load(dy) * _load(y)
        terms = terms[:, :4096] if fault == "backward sums 4,096 columns" else terms
        return (_load(y) * (_load(dy) - terms.sum(-1, keepdim=True))).to(y.dtype)

    return _function(forward, backward)


def cross_entropy(fault=""):
    chunk = 1024

    def forward(logits, labels):
        wide, counts = _load(logits), labels != IGNORED
        total = torch.stack([part.logsumexp(-1) for part in wide.split(chunk, -1)]).logsumexp(0)
        picked = wide.gather(1, labels.clamp(min=0)[:, None])[:, 0]
        if fault == "label on a chunk's edge missed":
            picked = picked * ((labels % chunk > 0) | (labels == 0))
        count = torch.tensor(len(labels)) if fault == "ignored rows counted" else counts.sum()
        loss = torch.where(counts, total - picked, 0).sum() / count
        return loss.to(logits.dtype), logits, labels, total, count

    def backward(dy, logits, labels, total, count):
        gradient = (_load(logits) - total[:, None]).exp()
        gradient -= 1.0 * (torch.arange(logits.shape[1]) == labels[:, None])
        if fault != "ignored rows get a gradient":
            gradient = torch.where(labels[:, None] != IGNORED, gradient, 0)
        scale = 1 if fault == "upstream gradient taken for 1" else _load(dy)
        return (gradient * (scale / count.clamp(min=1))).to(logits.dtype), None

    return _function(forward, backward)


def frequencies(half):
    return 10_000 ** (-torch.arange(half, dtype=torch.float32) / half)


def rotary(fault=""):
    def turned(x, positions, sign):
        if fault == "positions taken for consecutive":
            positions = positions[:1] + torch.arange(len(positions))
        angles = positions[:, None] * frequencies(x.shape[-1] // 2)
        angles = angles.to(x.dtype).float() if fault == "angles in 16 bits" else angles
        cos, sin, (a, b) = (
            angles.cos()[:, None],
            sign * angles.sin()[:, None],
            _load(x).chunk(2, -1),
        )
        return torch.cat([a * cos - b * sin, b * cos + a * sin], -1).to(x.dtype)

    def backward(dy, positions):
        positions = positions.short().long() if fault == "positions saved as int16" else positions
        return turned(dy, positions, -1), None

    return _function(lambda x, positions: (turned(x, positions, 1), positions), backward)


def split_k_product(fault=""):
    def product(a, b, fault=""):
        step = max(-(-len(b) // 4), 1)
        if fault == "remainder of the split dropped" and len(b) > TILE:
            a, b, step = a[:, : len(b) // 4 * 4], b[: len(b) // 4 * 4], len(b) // 4
        parts = [x @ y for x, y in zip(_load(a).split(step, 1), _load(b).split(step), strict=True)]
        held = a.dtype if fault == "partial products stored in 16 bits" else torch.float32
        return torch.stack(parts).to(held).float().sum(0).to(a.dtype)

    def backward(dy, a, b):
        left = _load(a, fault == "saved input's strides ignored").to(a.dtype)
        return product(dy, b.T), product(left.T, dy)

    return _function(lambda a, b: (product(a, b, fault), a, b), backward)


def flash_attention(fault=""):
    tile = 2 * TILE

    def scores(q, k):
        return _load(q) @ _load(k).mT / math.sqrt(q.shape[-1])

    def stored(x, like):  # what tensor cores take
        return x.to(like.dtype).float()

    def forward(q, k, v):
        top = torch.full((*q.shape[:-1], 1), -math.inf)
        total, output = torch.zeros_like(top), torch.zeros(q.shape)
        for keys, values in zip(k.split(tile, -2), v.split(tile, -2), strict=True):
            logits = scores(q, keys)
            if fault == "last tile's padding unmasked" and k.shape[-2] > tile:
                logits = torch.nn.functional.pad(logits, (0, -logits.shape[-1] % 2))
            new = torch.maximum(top, logits.amax(-1, keepdim=True))
            powers, decay, top = (logits - new).exp(), (top - new).exp(), new
            total = total * decay + powers.sum(-1, keepdim=True)
            output = output * (1 if fault == "output not rescaled" else decay)
            output = output + stored(powers[..., : keys.shape[-2]], q) @ _load(values)
        output = (output / total).to(q.dtype)
        return output, q, k, v, output, top + total.log()

    def backward(dy, q, k, v, output, total):
        dy, scale = _load(dy), 1 / math.sqrt(q.shape[-1])
        weights = (scores(q, k) - total).exp()
        delta = (dy * _load(output)).sum(-1, keepdim=True)
        change = stored(weights * (dy @ _load(v).mT - delta), q)
        rows = slice(-(q.shape[-2] % tile or tile), None)
        rows = rows if fault == "dk keeps the last tile of queries" else slice(None)
        dk = change[..., rows, :].mT @ _load(q)[..., rows, :] * scale
        gradients = change @ _load(k) * scale, dk, stored(weights, q).mT @ dy
        return tuple(each.to(q.dtype) for each in gradients)

    return _function(forward, backward)


def embedding(fault=""):
    def forward(weight, ids):
        rows = ids.short().long() % len(weight) if fault == "ids read as int16" else ids
        return weight[rows], weight, ids

    def backward(dy, weight, ids):
        total = torch.zeros(weight.shape)
        if fault == "repeated ids overwrite":
            return total.index_put((ids,), _load(dy)).to(dy.dtype), None
        if fault == "repeated ids add up in 16 bits":
            return total.to(dy.dtype).index_put((ids,), dy, accumulate=True), None
        return total.index_add(0, ids, _load(dy)).to(dy.dtype), None

    return _function(forward, backward)


def swiglu(fault=""):
    def forward(gate, up):
        return (torch.nn.functional.silu(_load(gate)).to(up.dtype) * up), gate, up

    def backward(dy, gate, up):
        dy, wide = _load(dy), _load(gate)
        opened = wide.sigmoid()
        slope = opened * (1 + wide * (1 - opened))
        if fault == "slope overflows for a closed gate":
            decay = (-wide).exp()
            slope = opened + wide * decay / (1 + decay).square()
        return (dy * _load(up) * slope).to(up.dtype), (dy * wide * opened).to(up.dtype)

    return _function(forward, backward)
