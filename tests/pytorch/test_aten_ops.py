"""The registered `aten.*` ops against PyTorch: its schemas, and its own samples in float64."""

import warnings
from collections import Counter
from contextlib import suppress

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from kernelproof.backends.torch.base import overload_of
from kernelproof.backends.torch.tensors import to_array
from kernelproof.core import Case
from kernelproof.core.errors import InvalidCall
from kernelproof.core.numerics import LIBRARY
from kernelproof.reference.aten.schemas import schemas
from kernelproof.reference.oracle.expectation import Expectation
from kernelproof.reference.registry import get_op
from kernelproof.reference.signature import REQUIRED

SAMPLES = 25  # of each of PyTorch's op infos
# Their results are unspecified, complex, sparse or random, or come from ops that aren't registered.
LEFT_OUT = ("empty", "linalg.", "fft.", "special.", "sparse", "jiterator", "svd", "pca", "lu_")
LEFT_OUT += ("masked.", "torch.ops", "rand")
WITH_BACKWARD = ("pool", "conv", "norm", "embedding")
# No sample reaches these in a form that has a reference. The ops suite on `torch` compares them.
UNSAMPLED = """as_strided.default bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar
clamp_max.default col2im.default copy.default div.Scalar_mode fmod.Scalar ge.Scalar index.Tensor
le.Scalar max_pool1d.default native_dropout.default pow.Scalar remainder.Scalar scatter.value
upsample_bicubic2d.vec upsample_linear1d.vec where.ScalarOther"""
PLACEMENT = ("layout", "device", "pin_memory")


@pytest.mark.parametrize("name", schemas())
def test_a_schema_is_pytorchs(name):
    theirs = [each for each in overload_of(name)._schema.arguments if each.name not in PLACEMENT]
    ours = schemas()[name].arguments
    assert [(x.name, x.is_keyword, x.default is not REQUIRED) for x in ours] == [
        (x.name, x.kwarg_only, x.has_default_value()) for x in theirs
    ]


class Judging(TorchDispatchMode):
    """Judges each registered op that PyTorch runs. In inference mode it sees composites whole."""

    def __init__(self):
        super().__init__()
        self.judged, self.wrong = Counter(), {}

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        before = tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
        with self:  # for the ops that it is made of
            parts = op.decompose(*args, **kwargs)
        returned = op(*args, **kwargs) if parts is NotImplemented else parts
        if (schema := schemas().get(str(op))) and "as_strided" not in schema.op:
            with suppress(InvalidCall, TypeError):  # a form or a dtype that has no reference
                self.judge(op, schema, *before, returned)
        return returned

    def judge(self, op, schema, args, kwargs, returned):
        given = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
        named = (torch.dtype, torch.memory_format)
        given = tree_map_only(named, lambda x: str(x).removeprefix("torch."), given)
        given = {name: x for name, x in given.items() if not (type(x) is str and "preserve" in x)}
        inputs, attrs = schema.split(given, torch.is_tensor)
        declared = get_op(str(op))
        case = declared.complete(Case(str(op), {n: to_array(x) for n, x in inputs.items()}, attrs))
        expected = declared.expect_unvetted(case)
        outputs = returned if isinstance(returned, list | tuple) else [returned]
        outputs = [to_array(y) for y in outputs[: 1 if schema.gives_one_result else None]]
        verdict = Expectation(declared, case, LIBRARY, expected).judge(outputs)
        self.judged[str(op)] += any(verdict.evidence)
        if verdict.mismatch:
            shapes = {name: (x.dtype.name, x.shape) for name, x in case.inputs.items()}
            self.wrong.setdefault(str(op), f"{verdict.mismatch.message}: {shapes} {attrs}")


def run_with_gradients(info, sample):
    returned = info.op(sample.input, *sample.args, **sample.kwargs)
    if torch.is_tensor(returned) and returned.requires_grad:
        returned.backward(torch.randn_like(returned))


@pytest.mark.filterwarnings("ignore")
def test_the_references_agree_with_pytorch_on_its_own_samples():
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db
    words = {part for op in schemas() for part in op.split(".")[1].strip("_").split("_")}
    near = (
        info
        for info in op_db
        if any(word in info.name for word in words if word[2:] or word == info.name)
    )
    judging = Judging()
    torch.manual_seed(0)
    for info in (info for info in near if not any(x in info.name for x in LEFT_OUT)):
        dtype = torch.float64 if torch.float64 in info.supported_dtypes("cpu") else torch.int64
        has_gradient = dtype.is_floating_point and any(x in info.name for x in WITH_BACKWARD)
        with suppress(RuntimeError, TypeError, ValueError):
            samples = list(info.sample_inputs("cpu", dtype, requires_grad=has_gradient))
            for sample in samples[:: max(len(samples) // SAMPLES, 1)]:
                with suppress(RuntimeError, TypeError), torch.inference_mode(), judging:
                    info.op(sample.input, *sample.args, **sample.kwargs)
                with suppress(RuntimeError, TypeError), judging:
                    run_with_gradients(info, sample) if has_gradient else None
    assert judging.wrong == {}
    assert {schemas()[op].op for op in schemas() if not judging.judged[op]} <= {*UNSAMPLED.split()}
