import math

import numpy as np

from kernelproof.reference.bounds.erf import erf


def test_it_agrees_with_the_c_library_to_a_few_last_places():
    ends = [0, 5e-324, 1e300, np.inf, np.nan]
    sizes = np.concatenate([np.linspace(0, 7, 100_001), np.geomspace(1e-300, 1, 3001), ends])
    x = np.stack([sizes, -sizes])
    np.testing.assert_allclose(erf(x), np.vectorize(math.erf)(x), rtol=2.0**-50, strict=True)


def test_it_keeps_the_shape_of_a_scalar_and_of_nothing():
    assert [erf(np.zeros(shape)).shape for shape in ((), (0, 3))] == [(), (0, 3)]
