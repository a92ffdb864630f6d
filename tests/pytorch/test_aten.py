"""The ATen table against PyTorch's own kernels, on PyTorch's own samples."""

import warnings
from contextlib import suppress
from functools import cache

import pytest
import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from kernelproof import KernelFailure, UsageError
from kernelproof.reference.aten.table import entry_of
from kernelproof.torch import assert_close, check_call
from kernelproof.torch.passes import as_tensors

SHARDS, SAMPLES = 8, 6  # of each op
# Their results are unspecified, complex, sparse, random, from matrix factorisations, or from
# the memory around a sample.
LEFT_OUT = ("empty", "linalg.", "fft.", "special.", "sparse", "jiterator", "svd", "pca", "lu_")
LEFT_OUT += ("cholesky", "cdouble", "chalf", "torch.ops.", "masked.", "as_strided")
NOT_IN_THE_TABLE = {"_fft_r2c", "_fft_c2r", "resize_", "rand", "randn", "randperm"}


@cache
def op_infos():
    with warnings.catch_warnings(action="ignore"):
        from torch.testing._internal.common_methods_invocations import op_db

    return [op for op in op_db if not any(word in op.name for word in LEFT_OUT)]


def calls_of(op):
    """Yield some of an op's samples, each as a function of its tensors, with those."""
    samples = list(op.sample_inputs("cpu", torch.float32))
    for sample in samples[:: max(len(samples) // SAMPLES, 1)]:
        flat, tree = tree_flatten((sample.input, sample.args, sample.kwargs))
        tensors = [x.detach().contiguous() for x in flat if torch.is_tensor(x)]

        def call(*given, flat=flat, tree=tree):
            rest = iter(given)
            first, args, kwargs = tree_unflatten(
                [next(rest) if torch.is_tensor(x) else x for x in flat], tree
            )
            return op.op(first, *args, **kwargs)

        if tensors and not any(x.is_complex() for x in tensors) and not sample.kwargs.get("sparse"):
            yield call, tensors


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shard", range(SHARDS))
def test_pytorchs_kernels_are_within_the_bounds_and_wrong_answers_are_not(shard):
    torch.manual_seed(0)
    accused, derived, caught = [], 0, 0
    for op in op_infos()[shard::SHARDS]:
        for call, tensors in calls_of(op) if torch.float32 in op.supported_dtypes("cpu") else ():
            with suppress(UsageError):  # it is random, or has no gradient
                outputs = as_tensors(call(*(x.clone() for x in tensors)), op.name)
                upstream = [torch.randn(y.shape).to(y) for y in outputs if y.is_floating_point()]
                try:
                    summary = check_call(call, call, tensors)
                    check_call(call, call, tensors, upstream=upstream)
                except KernelFailure as failure:
                    accused += [] if "inconclusive" in str(failure) else [(op.name, str(failure))]
                    continue
                if "fell back" not in summary and outputs[0].nan_to_num(0, 0, 0).any():
                    derived += 1
                    wrong = outputs[0] * 1.01 if outputs[0].is_floating_point() else outputs[0] * 0
                    try:
                        assert_close(call, tensors, [wrong.to(outputs[0]), *outputs[1:]])
                    except KernelFailure:
                        caught += 1
    assert accused == [] and derived > 100 and caught > 0.97 * derived


def test_the_table_has_core_aten():
    packets = (getattr(torch.ops.aten, name[6:].partition(".")[0]) for name in all_op_names())
    overloads = {getattr(packet, name) for packet in packets for name in packet.overloads()}
    core = {str(op)[5:] for op in overloads if torch.Tag.core in op.tags}
    lacking = {name.partition(".")[0] for name in core if not entry_of(name) and ".out" not in name}
    # A trace has the numbers that these give.
    lacking = {name for name in lacking if not name.startswith(("sym_", "_local_scalar"))}
    assert len(core) > 180 and lacking <= NOT_IN_THE_TABLE


def all_op_names():
    return [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]


def test_views_and_writes_in_place_keep_their_meaning():
    def reference(x):
        y = (x * 2).t()
        row, flat = y[1], y.t().view(-1)
        y[:, ::2].mul_(x.t()[:, ::2].sigmoid())
        row += 1
        return flat.clone(), row.sum()

    x, upstream = torch.linspace(-1, 2, 12).view(4, 3), [torch.arange(12.0), torch.tensor(2.0)]
    assert "fell back" not in check_call(reference, reference, [x], upstream=upstream)
    with pytest.raises(KernelFailure, match="output 0"):
        assert_close(reference, [x], ((x * 2).flatten(), reference(x)[1]))


@pytest.mark.parametrize("pick", [torch.sort, lambda x: x.max(-1), lambda x: x.topk(3)])
def test_a_tie_accuses_no_choice_of_index(pick):
    x = torch.arange(200.0).remainder(7).view(2, 100).bfloat16()

    def kernel(x):
        return pick(x.flip(-1))[0]

    upstream = torch.linspace(1, 2, kernel(x).numel()).view_as(kernel(x)).bfloat16()
    try:
        told = check_call(kernel, lambda x: pick(x * 1.5)[0] / 1.5, [x], upstream=upstream)
    except KernelFailure as failure:
        told = str(failure)
    assert "wrong" not in told
