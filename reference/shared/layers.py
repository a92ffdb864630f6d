"""The windowed layers of real networks, from which both families draw model-sized cases."""

from dataclasses import dataclass

from ..drawing import Draw
from ..drawing.draw import CHANNELS, MAPS, MODEL_ELEMENTS

_MOST_PRODUCTS = (2**23, 2**23, 2**25)


@dataclass(frozen=True)
class Layer:
    batch: int
    height: int
    width: int
    channels: int
    filters: int
    taps: int
    stride: int
    dilation: int
    padded: bool


def draw_layer(draw: Draw, *, pooling: bool) -> Layer:
    side, channels, filters = draw.pick(*MAPS), draw.pick(*CHANNELS), draw.pick(*CHANNELS)
    taps = draw.pick(2, 3, 3, 3, 5) if pooling else draw.pick(1, 1, 1, 3, 3, 3, 3, 3, 5, 7)
    stride = draw.pick(1, 2, 2) if pooling else draw.pick(1, 1, 2)
    dilation = 2 if taps == 3 and stride == 1 and not pooling and draw.one_in(5) else 1
    if taps == 7:  # a network's first layer
        side, channels, stride = 56, 3, 2
    most = draw.pick(*_MOST_PRODUCTS)

    def too_large() -> bool:
        products = (side // stride * taps) ** 2 * channels * (1 if pooling else filters)
        return products > most or side * side * max(channels, filters) > MODEL_ELEMENTS

    while too_large():
        if max(channels, filters) < 2 * 16 or side > 2 * max(channels, filters):
            side //= 2
        elif filters >= channels:
            filters //= 2
        else:
            channels //= 2
    side, channels, filters = draw.ragged_at_times((side, channels, filters))
    batch = 2 if side < 14 and draw.one_in(3) else 1
    width, padded = side + draw.pick(0, 0, 0, 3), not draw.one_in(4)
    return Layer(batch, side, width, channels, filters, taps, stride, dilation, padded)
