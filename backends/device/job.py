"""One op in progress: it launches kernels, and owns every tensor that they make."""

import math
import struct
from collections.abc import Sequence
from typing import Any

from ...core import Array
from ...core.errors import Unsupported
from .dialect import PARAMETER_WORDS, Kernel, Scalar, kernels, resolve
from .memory import Buffer, Memory, Tensor, scalar_of
from .view import View, broadcast

INT_MIN, INT_MAX = -(2**31), 2**31 - 1

_RESULT_DTYPES = {"float": "float32", "int": "int32", "bool": "bool"}
_BLOCK = struct.Struct(f"={PARAMETER_WORDS}i")


class Job:
    def __init__(self, memory: Memory, programs: dict[tuple[Kernel, Scalar], Any]) -> None:
        self._memory = memory
        self._driver = memory.driver
        self.half_floats = memory.driver.half_floats
        self._programs = programs
        self._owned: set[Buffer] = set()

    def launch(
        self, name: str, shape: Sequence[int], dtype: str | None = None, /, **arguments: Any
    ) -> Tensor:
        """The tensor of `shape` whose elements the kernel gives.

        `dtype` says what T is, for a kernel that takes no tensor of T.
        """
        kernel, shape = kernels()[name], tuple(shape)
        generic = dtype or _generic_dtype(kernel, arguments)
        scalar = scalar_of(generic)
        output = self._own(self._memory.allocate(shape, _RESULT_DTYPES.get(kernel.result, generic)))
        if not output.size:
            return output
        head, inputs = [output.size], []
        tail: list[int] = []
        for parameter in kernel.parameters:
            if parameter.kind == "index":
                continue
            value, wanted = arguments[parameter.name], resolve(parameter.element, scalar)
            match parameter.kind:
                case "number":
                    head.append(_float_word(value) if wanted == "float" else _int_word(value))
                case "int3":
                    head += value
                case "List":
                    head.append(kernel.head_words + len(tail))
                    tail += value
                case "each":
                    view = value if isinstance(value, View) else broadcast(value, shape)
                    head.append(kernel.head_words + len(tail))
                    tail += view.items()
                    inputs.append(self._handle(view.tensor, wanted))
                case "tensor":
                    inputs.append(self._handle(value, wanted))
        program = self._program(kernel, scalar)
        self._driver.launch(program, output.buffer.handle, output.size, inputs, _block(head + tail))
        return output

    def accumulate(
        self, name: str, shape: Sequence[int], terms: int, combine: str = "Add", /, **arguments: Any
    ) -> Tensor:
        """Launch a kernel that folds the terms from `first` up to `last`, over all `terms`.

        Where one launch may not loop that long, the kernel `combine` joins several.
        """
        step = self._driver.terms_per_pass
        total = self.launch(name, shape, first=0, last=min(step, terms), **arguments)
        for first in range(step, terms, step):
            part = self.launch(name, shape, first=first, last=min(first + step, terms), **arguments)
            earlier, total = total, self.launch(combine, shape, a=total, b=part)
            self.discard(earlier, part)
        return total

    def copy(self, view: View) -> Tensor:
        if view.is_whole:
            return view.tensor.reshape(*view.shape)
        return self.launch("copy", view.shape, x=view)

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        scalar_of(dtype)
        if x.dtype == dtype:
            return x
        if (x.dtype, dtype) == ("bool", "int32"):
            return Tensor(x.buffer, x.shape, dtype)
        return self.launch(f"cast_to_{dtype}", x.shape, x=x)

    def upload(self, array: Array) -> Tensor:
        return self._own(self._memory.upload(array))

    def download(self, tensor: Tensor) -> Array:
        return self._memory.download(tensor)

    def discard(self, *tensors: Tensor) -> None:
        """Free intermediates early. Tensors that the job didn't make are left alone."""
        for tensor in tensors:
            if tensor.buffer in self._owned:
                self._owned.remove(tensor.buffer)
                self._memory.release(tensor.buffer)

    def finish(self) -> None:
        """Drop the job's references. Retain its outputs first."""
        while self._owned:
            self._memory.release(self._owned.pop())

    def _own(self, tensor: Tensor) -> Tensor:
        self._owned.add(tensor.buffer)
        return tensor

    def _handle(self, tensor: Tensor, wanted: Scalar) -> Any:
        if scalar_of(tensor.dtype) == wanted:
            return tensor.buffer.handle
        if wanted == "int":
            raise Unsupported("a float32 tensor where the kernel takes integers")
        return self.cast(tensor, "float32").buffer.handle

    def _program(self, kernel: Kernel, scalar: Scalar) -> Any:
        if (kernel, scalar) not in self._programs:
            self._programs[kernel, scalar] = self._driver.compile(kernel, scalar)
        return self._programs[kernel, scalar]


def _generic_dtype(kernel: Kernel, arguments: dict[str, Any]) -> str:
    """Return the dtype that T stands for: the widest among the tensors of type T."""
    tensors = (arguments[p.name] for p in kernel.tensors if p.element == "T")
    dtypes = {(value.tensor if isinstance(value, View) else value).dtype for value in tensors}
    return next((dtype for dtype in ("float32", "int32", "bool") if dtype in dtypes), "float32")


def _float_word(value: float) -> int:
    try:
        return int.from_bytes(struct.pack("<f", value), "little", signed=True)
    except OverflowError:
        return _float_word(math.copysign(math.inf, value))


def _int_word(value: float) -> int:
    return int(min(max(value, INT_MIN), INT_MAX)) if value == value else 0


def _block(words: list[int]) -> bytes:
    if len(words) > PARAMETER_WORDS:
        raise Unsupported("the tensors have more axes than a kernel's parameters have room for")
    try:
        return _BLOCK.pack(*words, *(0,) * (PARAMETER_WORDS - len(words)))
    except struct.error:
        raise Unsupported("a size or stride doesn't fit in 32 bits") from None
