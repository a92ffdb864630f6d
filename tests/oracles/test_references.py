"""Each core reference agrees with TensorFlow, within the `library` bounds."""

import pytest
from tensorflow_oracle import all_calls, hold_to_tensorflow

from kernelproof.reference.registry import all_ops

CALLS = all_calls()


@pytest.mark.parametrize("name", [name for name, op in all_ops().items() if op.family == "core"])
def test_reference_agrees_with_tensorflow(name):
    if name in CALLS:
        hold_to_tensorflow(name, CALLS[name])
    else:
        assert all_ops()[name].differs, "an op without a TensorFlow call must say why"
