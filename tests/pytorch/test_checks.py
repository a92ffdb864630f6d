"""`kernelproof.torch`, as a kernel's author calls it."""

import subprocess
import sys
from functools import partial

import pytest
import torch
from torch.nn import functional

from kernelproof import KernelFailure, UsageError, Values
from kernelproof.torch import assert_close, check_call, check_kernel

quickly = partial(check_kernel, examples=40)
PAIR = {"x": "rows width", "residual": "rows width"}
X = torch.linspace(-2, 2, 24).view(4, 6)


def failure_of(call, *arguments, **options):
    with pytest.raises(KernelFailure) as caught:
        call(*arguments, **options)
    return str(caught.value)


def doubled(x):
    return x * 2


def as_if_contiguous(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride(), x.storage_offset()) * 2


def wrong_when_wide(x):
    return x * (2.1 if x.shape[1] > 1000 else 2)


def test_importing_kernelproof_leaves_torch_alone():
    code = (
        "import sys, kernelproof as k; k.check_kernel, k.Values; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-P", "-c", code]).returncode == 0


def test_the_kernel_meets_every_layout_forward_and_backward():
    seen = {"input": set(), "upstream": set()}

    def note(role, x):
        if min(x.shape) > 1:
            rows, columns = x.stride()
            seen[role].add(
                (x.storage_offset(), columns == 1, rows == 1, rows == x.shape[1], rows > 0)
            )

    def kernel(x):
        note("input", x)
        y = x * 2
        y.register_hook(partial(note, "upstream"))
        return y

    check_kernel(kernel, doubled)
    assert len(seen["input"]) == 5 and len(seen["upstream"]) == 6


@pytest.mark.parametrize(
    ("kernel", "words"), [(as_if_contiguous, "x is "), (wrong_when_wide, ".pt")]
)
def test_the_code_in_a_failure_reproduces_it(kernel, words):
    message = failure_of(check_kernel, kernel, doubled, dtypes=["bfloat16"])
    told, code = message.split("To reproduce it:")
    assert words in message
    again = failure_of(exec, code, {kernel.__name__: kernel, "doubled": doubled})
    assert again.splitlines()[0] == told.splitlines()[0]
    exec(code, {kernel.__name__: doubled, "doubled": doubled})


def test_a_layout_may_be_refused_but_not_tripped_over():
    def refusing(x):
        assert x.is_contiguous()
        return x * 2

    assert "refused inputs that aren't contiguous" in quickly(refusing, doubled)
    message = failure_of(quickly, lambda x: x.view(-1).view(x.shape) * 2, doubled)
    assert "RuntimeError" in message and "call .contiguous()" in message


def test_a_write_beside_an_input_fails():
    def kernel(x):
        x.detach().as_strided([1], [1], x.untyped_storage().size() // 4 - 1).zero_()
        return x * 2

    assert "wrote outside the elements of x" in failure_of(quickly, kernel, doubled)


def test_an_input_that_the_reference_changes_is_an_output():
    def reference(x, residual):
        return residual.add_(x).tanh()

    quickly(reference, reference, shapes=PAIR)
    forgetful = failure_of(quickly, lambda x, r: (x + r).tanh(), reference, shapes=PAIR)
    assert "in residual after the call" in forgetful


def test_an_input_may_be_overwritten_only_if_it_is_returned():
    quickly(lambda x: x.mul_(2), doubled)
    assert "overwrote its input x" in failure_of(quickly, lambda x: x.mul_(2).clone(), doubled)


def test_several_outputs_and_their_gradients():
    def reference(x):
        return x.sum(-1), x.exp2().clamp(max=8), x.argmax(-1)

    def kernel(x):
        return x.sum(-1), x.detach().exp2().clamp(max=8), x.argmax(-1)

    quickly(reference, reference, values={"x": Values(-5, 5)})
    assert "gradient of x" in failure_of(quickly, kernel, reference, values={"x": Values(-5, 5)})
    assert "returned 1 tensor, and the reference 3" in failure_of(quickly, doubled, reference)


def test_a_kernel_with_no_backward_pass_needs_backward_off():
    assert "backward=False" in failure_of(quickly, lambda x: x.detach() * 2, doubled)
    quickly(lambda x: x.detach() * 2, doubled, backward=False)


def test_inputs_of_several_dtypes_with_float8():
    def reference(a, b, scale):
        return (a.float() @ b.float() * scale).bfloat16()

    def truncating(a, b, scale):
        return reference(a.float().to(torch.float8_e5m2), b, scale)

    shapes = {"a": "float8_e4m3fn: m k", "b": "float8_e5m2: k n", "scale": "float32: n"}
    quickly(reference, reference, shapes=shapes)
    assert "wrong value" in failure_of(quickly, truncating, reference, shapes=shapes)


def test_quantising_to_float8():
    def reference(x, largest=448):
        scale = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-6) / largest
        return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn), scale

    options = {"dtypes": [torch.bfloat16], "backward": False}
    quickly(reference, reference, **options)
    failure_of(quickly, partial(reference, largest=240), reference, **options)


def test_a_branch_on_a_shape_is_followed():
    def reference(x):
        return x * 3 if x.shape[1] > 64 else x * 2

    assert "fell back" not in quickly(reference, reference)
    assert "[1, 65]" in failure_of(quickly, doubled, reference)


def test_a_branch_on_an_integer_keeps_the_bound():
    def reference(x, count):
        return x[: int(count)].sum(0)

    options = {"shapes": {"x": "n d", "count": "int64:"}, "values": {"count": Values(0, "n+1")}}
    assert "fell back" not in quickly(reference, reference, **options)
    failure_of(quickly, lambda x, count: x[: int(count) + 1].sum(0), reference, **options)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("reference", "cause"),
    [
        (lambda x: x.tanh() if x.sum() > 0 else x.sigmoid(), "a branch on values"),
        (lambda x: x * max(x.abs().flatten().tolist(), default=0), "a branch on values"),
        (lambda x: x.float().logcumsumexp(-1).to(x.dtype), "logcumsumexp"),
    ],
)
def test_it_falls_back_to_the_references_own_error(reference, cause, dtype):
    def wider(x, gain=1):
        return (reference(x.double()) * gain).to(x.dtype)

    options = {"dtypes": dtype, "values": {"x": Values(-4, 4)}}
    summary = quickly(wider, reference, **options)
    assert cause in summary and "own error, against float64" in summary
    gain = 1.001 if dtype == "float32" else 1.05
    assert "wrong value" in failure_of(quickly, partial(wider, gain=gain), reference, **options)


def test_a_module_is_a_reference():
    torch.manual_seed(0)
    layer = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.GELU(), torch.nn.LayerNorm(5))
    assert "fell back" not in quickly(layer, layer, shapes={"x": "rows 6"})
    failure_of(quickly, lambda x: layer(x * 1.001), layer, shapes={"x": "rows 6"})


def test_odd_values_are_a_note_unless_they_are_asked_for():
    def kernel(x):
        return x.nan_to_num(0, torch.inf, -torch.inf) * 2

    assert "note: with NaN" in quickly(kernel, doubled)
    values = {"x": Values(-1, 1, also=[torch.nan])}
    assert "nan" in failure_of(quickly, kernel, doubled, values=values)


def test_assert_close_takes_a_sequence_or_a_dict_with_numbers():
    def reference(x, weight, epsilon):
        return functional.layer_norm(x, [6], weight, eps=epsilon)

    assert "judged 1 output" in assert_close(reference, (X, None, 0.1), reference(X, None, 0.1))
    named = {"x": X, "weight": X[0], "epsilon": 0.1}
    assert_close(reference, named, reference(**named))
    failure_of(assert_close, reference, named, reference(X, X[0], 0.2))


def test_a_huge_case_is_judged_on_its_worst_rows():
    torch.manual_seed(0)
    x, softmax = torch.randn(600, 8000), partial(torch.softmax, dim=-1)
    got = softmax(x)
    assert "rows" in assert_close(softmax, [x], got)
    got[377, 5] *= 1.01
    assert "at [377, 5]" in failure_of(assert_close, softmax, [x], got)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (partial(check_kernel, doubled, "Add"), "reference: must be a function"),
        (partial(check_kernel, None, doubled), "kernel: must be a function"),
        (
            partial(check_kernel, doubled, lambda x, y: x, shapes=PAIR),
            "kernel: it gets the tensors",
        ),
        (partial(check_kernel, doubled, doubled, shapes=PAIR), "reference: it gets the tensors"),
        (partial(check_kernel, doubled, doubled, device="tpu9"), "device: PyTorch can't use"),
        (partial(check_kernel, doubled, lambda x: x @ x), "shapes don't fit"),
        (partial(check_kernel, doubled, lambda x: None), "returns no tensor"),
        (partial(check_kernel, doubled, lambda x: x.sum().item()), "must give a tensor"),
        (partial(check_kernel, lambda x: "x", doubled), "kernel: must give a tensor"),
        (partial(check_kernel, doubled, functional.dropout), "is random"),
        (partial(check_kernel, doubled, doubled, shapes={"a b": "n"}), "can't be named"),
        (partial(check_kernel, doubled, doubled, seconds=0), "seconds: must be"),
        (partial(assert_close, doubled, 3, X), "inputs: must be a list"),
        (partial(assert_close, doubled, [X], X.tolist()), "got: must give a tensor"),
        (partial(check_call, doubled, doubled, [X], upstream=X[0]), "upstream: must have"),
        (partial(check_call, doubled, doubled, [X], layouts={"x": "twisted"}), "unknown layout"),
    ],
)
def test_bad_input_says_which_and_how_to_mend_it(call, words):
    with pytest.raises(UsageError) as refusal:
        call()
    assert words in str(refusal.value) and "\n" not in str(refusal.value)
