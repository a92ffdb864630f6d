"""How a `.tflite` file holds a call of each op. `layouts.txt` is the table."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

PREFIX = "tflite."
RESULT = "y"  # the port of every result, in the names of its quantisation's attributes
LEVELS = ("int8", "uint8", "int16")  # the dtypes of quantised tensors
# MediaPipe's transposed convolution, which XNNPACK and the GPU accelerator take as their own.
MEDIAPIPE_CONVOLUTION = "Convolution2DTransposeBias"


class Quantization(NamedTuple):
    """A tensor's integers stand for (q − zero_point)·scale."""

    scales: tuple[float, ...]  # one, or one for each place along `axis`
    zero_point: int = 0
    axis: int = 0


@dataclass(frozen=True)
class Layout:
    name: str
    options: str
    quantization: str
    result: str  # a dtype, or the attribute that names one
    marked: tuple[str, ...]

    @cached_property
    def operands(self) -> list[str]:
        """The names of the file's operands. A list of tensors has none."""
        return [word.lstrip("*:^") for word in self.marked if word != "..."]

    @cached_property
    def parameters(self) -> list[str]:
        """The attributes that the file holds as operands."""
        return [word[1:] for word in self.marked if word[0] == ":"]

    @cached_property
    def weights(self) -> list[str]:
        return [word[1:] for word in self.marked if word[0] == "*"]

    @cached_property
    def states(self) -> list[str]:
        return [word[1:] for word in self.marked if word[0] == "^"]

    def prefix_of(self, port: str) -> str:
        """Return how the attributes of a tensor's scale and zero point begin."""
        return f"{port}_" if self.quantization == "own" else ""

    def quantization_of(self, port: str, attrs: Mapping[str, Any]) -> Quantization | None:
        """Return what a call says of a tensor that holds LEVELS, or of its bias."""
        if port == "bias":
            x, weights = (self.quantization_of(name, attrs) for name in ("x", "filter"))
            if not x or not weights:
                return None
            return Quantization(tuple(x.scales[0] * scale for scale in weights.scales))
        if not (scale := attrs.get(f"{self.prefix_of(port)}scale")):
            return None
        zero_point = attrs.get(f"{self.prefix_of(port)}zero_point", 0)
        if not isinstance(scale, list):
            return Quantization((scale,), zero_point)
        axis = 3 if self.name == "DEPTHWISE_CONV_2D" else attrs.get("quantized_dimension", 0)
        return Quantization(tuple(scale), zero_point, axis if scale[1:] else 0)


@cache
def layouts() -> dict[str, Layout]:
    """Return each op's layout, by its registered name."""
    lines = Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()
    rows = ([word.removeprefix("-") for word in line.split()] for line in lines if line[0] != "#")
    return {
        PREFIX + name: Layout(name, options, quantization, result, tuple(operands))
        for name, options, quantization, result, *operands in rows
    }
