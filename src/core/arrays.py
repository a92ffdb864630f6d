"""Arrays that a user already has, from NumPy, PyTorch, JAX or anything with DLPack."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .dtypes import DTYPES, FLOAT8, dtype_of
from .errors import UsageError, naming
from .tensors import Array, as_tensor


def as_array(value: Any) -> Array:
    """Return a value as a NumPy array with the same dtype and bits. Raises UsageError."""
    kind = type(value).__name__
    if hasattr(value, "detach"):  # PyTorch exports no gradient, and no dtype that NumPy lacks
        value = value.detach().cpu()
        if (dtype := str(value.dtype).removeprefix("torch.")) in ("bfloat16", *FLOAT8):
            return np.asarray(value.float()).astype(DTYPES[dtype].numpy)
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = as_tensor(np.from_dlpack(value) if only_dlpack else value)
    except (TypeError, ValueError, BufferError, RuntimeError) as error:
        raise UsageError(f"NumPy can't read this {kind} ({error}); copy it to the host") from None
    texts = array.dtype == object and all(isinstance(item, str) for item in array.flat)
    if not dtype_of(array).is_numeric and not texts:
        raise UsageError(f"must be an array, or a tuple of them, not {kind}; return it as one")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def as_inputs(given: Mapping[str, Any]) -> dict[str, Array]:
    """Return arrays by name. An error names the input."""
    arrays = {}
    for name, value in given.items():
        with naming(f"inputs.{name}"):
            arrays[name] = as_array(value)
    return arrays


def as_results(returned: Any) -> tuple[Array, ...]:
    """Return a kernel's result as a tuple, whether it is one array or several."""
    several = isinstance(returned, list | tuple)
    if several and any(isinstance(item, list | int | float) for item in returned):
        raise UsageError("a list of numbers has no dtype; make it an array")
    return tuple(map(as_array, returned if several else [returned]))
