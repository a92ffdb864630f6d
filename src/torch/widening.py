"""Running a function with every float op in one wide dtype."""

from typing import Any

import torch

from .recording import Mode


class Widening(Mode):
    """Runs every op in one wide float dtype, whatever casts the function has."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype

    def _widened(self, given: Any) -> Any:
        if isinstance(given, list | tuple):
            return [self._widened(item) for item in given]
        dtype = given.dtype if isinstance(given, torch.Tensor) else given
        if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point or dtype.itemsize == 1:
            return given
        wide = max(dtype, self._dtype, key=lambda each: each.itemsize)
        return wide if dtype is given else given.to(wide)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        named = {name: self._widened(x) for name, x in (kwargs or {}).items()}
        keeps = func._schema.is_mutable or func.is_view  # their first operand must stay itself
        returned = func(*args[:keeps], *self._widened(args[keeps:]), **named)
        is_new = not keeps and isinstance(returned, torch.Tensor)
        return self._widened(returned) if is_new else returned
