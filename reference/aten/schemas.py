"""The arguments of ATen's ops, and how they map to the inputs and attributes of a case."""

from ast import literal_eval
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from ...core.errors import UncoveredCall
from ..op import require
from ..signature import REQUIRED

PREFIX = "aten."
NUMBER = "number"  # the attribute that stands for `other`, where that may be a Python number
AXES = "axes"  # the attribute that says which axis each tensor of `indices` selects along
# These say where a result lives, or only matter to a backward pass.
_IDLE = {
    **dict.fromkeys(("non_blocking", "implicit", "sparse", "sparse_grad", "cudnn_enabled"), False),
    "cudnn_enable": False,
    "momentum": 0.1,
    "path": None,
    "compute_mode": 2,
    "output_size": None,
}
# A case has these one way only. The other is random, unspecified, or for training.
_FIXED = {
    **dict.fromkeys(("half_to_float", "scale_grad_by_freq", "train", "training"), False),
    "dropout_p": 0.0,
    "sorted": True,
    "use_input_stats": True,
    "output_mask": [True] * 3,
}
_TAKE_NUMBERS = ("add.Tensor", "sub.Tensor", "mul.Tensor", "div.Tensor", "floor_divide")
# Outside training a batch norm's saved statistics are empty on a CPU, and filled on a GPU.
_GIVE_ONE_RESULT = (
    "_embedding_bag.default",
    "_native_batch_norm_legit.default",
    "_native_batch_norm_legit_no_training.default",
)
_PLACEMENT = ("layout", "device", "pin_memory")


@dataclass(frozen=True)
class Argument:
    name: str
    kind: str  # such as "Tensor", "Tensor[]", "Scalar", "ints" or "dtype"
    is_optional: bool
    default: Any
    is_keyword: bool


@dataclass(frozen=True, eq=False)
class Schema:
    op: str  # without its prefix, as in "add.Tensor"
    arguments: tuple[Argument, ...]

    @cached_property
    def idle(self) -> dict[str, Any]:
        """The arguments that don't change the result, each with the value that a case gives it."""
        idle = {
            each.name: _IDLE[each.name] if each.default is REQUIRED else each.default
            for each in self.arguments
            if each.name in _IDLE and (each.name, each.kind) != ("output_size", "ints")
        }
        return idle | {"memory_format": None} if "_like." in self.op else idle

    @cached_property
    def fixed(self) -> dict[str, Any]:
        fixed = {each.name: _FIXED[each.name] for each in self.arguments if each.name in _FIXED}
        return fixed | {"training": True} if self.op.endswith(".no_stats") else fixed

    @property
    def takes_number(self) -> bool:
        return self.op.startswith(_TAKE_NUMBERS)

    @property
    def gives_one_result(self) -> bool:
        """Whether its results after the first are for its own backward pass, and unspecified."""
        return self.op in _GIVE_ONE_RESULT

    def split(
        self, given: Mapping[str, Any], is_tensor: Callable[[Any], bool]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the inputs and attributes of a call with these arguments. Raises UncoveredCall."""
        kinds = {each.name: each.kind for each in self.arguments}
        inputs, attrs = dict[str, Any](), dict[str, Any]()
        for name, value in given.items():
            if name in self.idle or name in _PLACEMENT:
                continue
            if name not in kinds or (name in self.fixed and value != self.fixed[name]):
                raise UncoveredCall(f"attrs.{name}: {value!r:.40} has no reference")
            if kinds[name] in ("Tensor[]", "Tensor?[]"):
                places = [place for place, x in enumerate(value) if x is not None]
                inputs |= {str(number): value[place] for number, place in enumerate(places)}
                attrs |= {AXES: places} if kinds[name] == "Tensor?[]" else {}
            elif is_tensor(value):
                inputs[name] = value
            elif kinds[name] == "Tensor" and value is not None:
                attrs[NUMBER if name == "other" else name] = value
            elif kinds[name] != "Tensor" and name not in self.fixed:
                attrs[name] = [value] if kinds[name] == "ints" and type(value) is int else value
        return inputs, attrs

    def joined(self, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
        """Return every argument of a complete case, in order. It undoes `split`."""
        given = {**self.idle, **self.fixed, **attrs, **inputs}
        listed = [x for name, x in inputs.items() if name.isdigit()]
        if self.takes_number:
            is_number = given.get(NUMBER) is not None
            require(is_number != ("other" in inputs), "inputs.other: give that or a number")
            given.setdefault("other", given.get(NUMBER))
        if (axes := attrs.get(AXES)) is not None:
            in_order = len(axes) == len(listed) and axes == sorted(set(axes) & set(range(32)))
            require(in_order, "attrs.axes: must give each index its own axis, in order")
            listed = [dict(zip(axes, listed, strict=True)).get(n) for n in range(axes[-1] + 1)]
        return {
            each.name: listed if each.kind.endswith("[]") else given.get(each.name)
            for each in self.arguments
        }

    def called_with(self, named: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return some of the arguments as Python passes them."""
        given = [each for each in self.arguments if each.name in named]
        positional = [named[each.name] for each in given if not each.is_keyword]
        return positional, {each.name: named[each.name] for each in given if each.is_keyword}


def _parsed(line: str) -> Schema:
    op, *words = line.split()
    arguments = []
    for place, word in enumerate(words):
        name, _, rest = word.partition(":")
        kind, _, default = rest.partition("=")
        if word != "*":
            value = literal_eval(default) if default else REQUIRED
            is_optional, is_keyword = kind.endswith("?"), "*" in words[:place]
            arguments.append(Argument(name, kind.removesuffix("?"), is_optional, value, is_keyword))
    return Schema(op, tuple(arguments))


@cache
def schemas() -> dict[str, Schema]:
    """Return the schema of each registered op, by its full name."""
    lines = Path(__file__).with_suffix(".txt").read_text("utf-8").splitlines()
    return {PREFIX + each.op: each for each in (_parsed(x) for x in lines if x[0] != "#")}


def qualified(op: str) -> str:
    """Return an op's full name, given with or without its prefix and its default overload."""
    short = op.removeprefix(PREFIX)
    return PREFIX + (short if "." in short else f"{short}.default")
