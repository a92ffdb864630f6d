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
PLACEMENT = ("layout", "device", "pin_memory")
aten = torch.ops.aten


def number_in(x):
    return x.flatten()[0].item() if torch.is_tensor(x) else x


def with_a_number(overload):
    return lambda x, other, **options: overload(x, number_in(other), **options)


def folded(x, kernel, dilation, padding, stride):
    window = [[n] * 2 if isinstance(n, int) else n for n in (kernel, dilation, padding, stride)]
    return aten.col2im.default(aten.im2col.default(x, *window), x.shape[-2:], *window)


def resampled(overload):
    def call(x, size, scale_factor, align_corners, **options):
        factors = scale_factor and [scale_factor] * (x.ndim - 2)
        return overload(x, size, bool(align_corners), factors)

    return call


# Overloads that PyTorch's samples don't reach by themselves, by the op info whose samples they get.
OTHER_OVERLOADS = {
    "as_strided": lambda x, *layout, **offset: aten.as_strided.default(
        x.clone(), *layout, **offset
    ),
    "bitwise_and": with_a_number(aten.bitwise_and.Scalar),
    "bitwise_or": with_a_number(aten.bitwise_or.Scalar),
    "bitwise_xor": with_a_number(aten.bitwise_xor.Scalar),
    "clamp_max": with_a_number(aten.clamp_max.default),
    "div": lambda x, other, rounding_mode=None: aten.div.Scalar_mode(
        x, number_in(other), rounding_mode=rounding_mode
    ),
    "expand_as": lambda x, like: aten.copy.default(like, x),
    "fmod": with_a_number(aten.fmod.Scalar),
    "ge": with_a_number(aten.ge.Scalar),
    "index_put": lambda x, indices, values, **options: aten.index.Tensor(x, indices),
    "le": with_a_number(aten.le.Scalar),
    "native_dropout_backward": lambda x, mask, scale: aten.native_dropout.default(x, 0.5, False),
    "nn.functional.interpolate": lambda x, mode, **options: resampled(
        {"linear": aten.upsample_linear1d.vec, "bicubic": aten.upsample_bicubic2d.vec}[mode]
    )(x, **options),
    "nn.functional.max_pool1d": lambda x, return_indices, **window: aten.max_pool1d.default(
        x, **{name: value for name, value in window.items() if value is not None}
    ),
    "nn.functional.unfold": folded,
    "pow": lambda x, exponent: aten.pow.Scalar(number_in(x), exponent),
    "remainder": with_a_number(aten.remainder.Scalar),
    "scatter": lambda x, dim, index, source, **options: aten.scatter.value(
        x, dim, index, number_in(source)
    ),
    "where": lambda x, mask, other: aten.where.ScalarOther(mask, x, number_in(other)),
}


@pytest.mark.parametrize("name", schemas())
def test_a_schema_is_pytorchs(name):
    theirs = [each for each in overload_of(name)._schema.arguments if each.name not in PLACEMENT]
    ours = schemas()[name].arguments
    assert [(x.name, x.is_keyword, x.default is not REQUIRED) for x in ours] == [
        (x.name, x.kwarg_only, x.has_default_value()) for x in theirs
    ]


def fills_its_storage(x):
    return x.is_contiguous() and x.nbytes == x.untyped_storage().nbytes()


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
        # The reference of as_strided takes its input for the whole of its storage.
        is_view = "as_strided" in str(op) and not fills_its_storage(args[0])
        if (schema := schemas().get(str(op))) and not is_view:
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
        or info.name in OTHER_OVERLOADS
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
                call = OTHER_OVERLOADS.get(info.name, lambda *args, **kwargs: None)
                with (
                    suppress(RuntimeError, TypeError, LookupError),
                    torch.inference_mode(),
                    judging,
                ):
                    call(sample.input, *sample.args, **sample.kwargs)
                with suppress(RuntimeError, TypeError), judging:
                    run_with_gradients(info, sample) if has_gradient else None
    assert judging.wrong == {}
    assert [op for op in schemas() if not judging.judged[op]] == []
