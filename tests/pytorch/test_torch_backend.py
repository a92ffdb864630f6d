"""The backend `torch`, where a device differs from the CPU."""

import pytest
from helpers import kernelproof

# As on CUDA: a failed assertion raises in its own call, and in every later one.
ASSERTING = """
import torch
from kernelproof.backends.torch import backend

def lost(*args, **kwargs):
    raise RuntimeError("CUDA error: device-side assert triggered")

def outputs_of(program, run, inputs, device, usual=backend.outputs_of):
    torch.ones(1)
    if next(iter(inputs.values())).ndim >= 3:
        if {is_sticky}:
            torch.ones = lost
        lost()
    return usual(program, run, inputs, device)

backend.outputs_of = outputs_of

class Asserting(backend.Torch):
    name = "asserting"
"""


@pytest.mark.parametrize(("is_sticky", "kind"), [(True, "crash"), (False, "error")])
def test_a_lost_device_is_blamed_on_the_call_that_lost_it(tmp_path, is_sticky, kind):
    (path := tmp_path / "asserting.py").write_text(ASSERTING.format(is_sticky=is_sticky))
    options = "--suite=ops", "--op=aten.neg.default", "--examples=40"
    ran = kernelproof(tmp_path, "run", f"--backend={path}:Asserting", *options)
    (found,) = ran.row("aten.neg.default")["findings"]
    assert found["kind"] == kind and "rank>=3" in found["traits"]
    assert "device-side assert" in found["message"]
