"""Small PyTorch modules, saved as `.pt2` files. Their lines are what findings point to."""

from types import FunctionType

import torch
from torch.nn import functional


class WithWeights(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv = torch.nn.Conv2d(3, 4, 1)
        self.register_buffer("count", torch.zeros(4))


def module(function):
    """Return a module with this `forward`, the only name whose lines PyTorch records."""
    forward = FunctionType(function.__code__.replace(co_name="forward"), function.__globals__)
    return type("Model", (WithWeights,), {"forward": forward})().eval()


def exported(function, *inputs, free=None):
    return torch.export.export(module(function), inputs, dynamic_shapes=free)


def saved(folder, function, *inputs, free=None):
    torch.export.save(exported(function, *inputs, free=free), path := folder / "model.pt2")
    return path


def floats(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def classifier(m, x):
    y = functional.max_pool2d(m.conv(x).relu_(), 2)
    return y.flatten(1).softmax(-1)


def remainder(m, x):
    return (x + 1) % 4


def softmax_after_conv(m, x):
    y = m.conv(x)
    return y.softmax(-1)


def own_divisor(m, x):
    return functional.avg_pool2d(x.relu(), 2, divisor_override=3)


def shifted(m, h):
    older = h[:-1].clone()
    h[1:] = older
    return h * 0.5


def writes_everywhere(m, x, y):
    row, flat = x[0], x.view(-1)
    m.count += x.sum(0)
    x[:, 1::2] *= 2
    copy = y.t().reshape(-1)  # which can't be a view
    y.add_(1)
    same = y.to(torch.float32)
    same[0].zero_()
    with torch.no_grad():
        z = row + flat[:4] + m.count
    return z, copy, row, z
