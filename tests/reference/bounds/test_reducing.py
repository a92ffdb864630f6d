"""The quick reduction of many short rows."""

import numpy as np
import pytest

from kernelproof.reference.bounds.reducing import reduced


@pytest.mark.parametrize("shape", [(5,), (3, 2), (700, 3), (2, 400, 8), (700, 9), (700, 0)])
@pytest.mark.parametrize("axis", [0, -1, None])
@pytest.mark.parametrize("keepdims", [False, True])
def test_it_gives_what_numpy_does(shape, axis, keepdims):
    x = np.random.default_rng(0).integers(-9, 9, shape).astype(float)
    x.flat[:1] = np.nan
    total, top = x.sum(axis, keepdims=keepdims), x.max(axis, keepdims=keepdims, initial=5)
    np.testing.assert_array_equal(reduced(np.add, x, axis, keepdims), total, strict=True)
    np.testing.assert_array_equal(
        reduced(np.maximum, x, axis, keepdims, initial=5), top, strict=True
    )
