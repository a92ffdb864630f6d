"""Guarded buffers on PoCL, and the real Oclgrind."""

import json
import subprocess
import sys

import numpy as np
import pyopencl as cl
import pytest
from helpers import COMMAND, ROOT

import kernelproof

KERNEL = """__kernel void twice(__global float *x, __global float *y, int n) {{
    __local float tile[4];
    int i = get_global_id(0);
    {}
}}"""
RIGHT = "if (i < n) y[i] = 2 * x[i];"
PAST_THE_END = "y[i] = 2 * x[min(i, n - 1)];"
# What it reads never reaches a result, unless that memory happens to hold a NaN.
UNWRITTEN_LOCAL = (
    "if (i < n) tile[i % 4] = 1; barrier(CLK_LOCAL_MEM_FENCE); "
    "if (i < n) y[i] = 2 * x[i] + 0 * fmin(fabs(tile[3]), 1);"
)
PROGRAM = """\
import functools, numpy as np, kernelproof, pyopencl as cl

queue = cl.CommandQueue(cl.Context([kernelproof.opencl_device()]))
twice = functools.cache(lambda: cl.Program(queue.context, {source!r}).build().twice)

def kernel(x):
    buffers = kernelproof.GuardedBuffers(queue)
    y = buffers.output(x.shape)
    twice()(queue, (-(-x.size // 4) * 4,), (4,), buffers.input(x), y, np.int32(x.size))
    return buffers.read(y)

class Mine(kernelproof.Backend):
    def ops(self):
        return {{"Neg"}}

    def run(self, op, inputs, attrs):
        x = inputs["x"]
        if x.dtype != "float32" or not x.size:
            raise kernelproof.Unsupported("floats only")
        kernel(x)
        return [-x]

if __name__ == "__main__":
    kernelproof.check_kernel(kernel, lambda x: 2 * x, shapes={{"x": "n"}}, examples=30)
"""


def check(body):
    exec(PROGRAM.format(source=KERNEL.format(body)), {"__name__": "__main__"})


def test_a_sound_kernel_passes_in_guarded_buffers():
    check(RIGHT)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (PAST_THE_END, "out of bounds: at index 1 of output 0, which has 1 element (3 in all)"),
        ("if (i <= n) y[i] = x[i] * (i < n ? 2 : 1);", "out of bounds: at index 1 of output 0"),
        (RIGHT + " if (!i) y[-1] = 0;", "out of bounds: at index -1 of output 0"),
        (RIGHT + " if (i == n) x[i] = 0;", "out of bounds: at index 1 of input 0"),
        (RIGHT + " if (i < n) x[i] = 0;", "a write to an input: at index 0 of input 0"),
        ("if (i < n && x[i] != 0) y[i] = 2 * x[i];", "never written, or only added to: 1 element"),
        ("if (i < n) y[i] = 2 * x[i] + 0 * x[i + 1];", "wrong value: got nan"),
    ],
)
def test_a_misused_buffer_fails_the_case(body, words):
    with pytest.raises(kernelproof.KernelFailure) as failure:
        check(body)
    assert words in str(failure.value)


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "uint8", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 2)])
def test_any_dtype_and_shape_comes_back(dtype, shape):
    queue = cl.CommandQueue(cl.Context([kernelproof.opencl_device()]))
    buffers, x = kernelproof.GuardedBuffers(queue), np.full(shape, 165).astype(dtype)
    y = buffers.output(shape, dtype)
    if x.size:
        cl.enqueue_copy(queue, y, x)
    assert np.array_equal(buffers.read(y), x) and np.array_equal(buffers.read(buffers.input(x)), x)


def under_oclgrind(folder, *command, body=RIGHT):
    (folder / "mine.py").write_text(PROGRAM.format(source=KERNEL.format(body)))
    words = ["oclgrind", "--uninitialized", "--data-races", *map(str, command)]
    return subprocess.run(words, cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("body", "words"),
    [(PAST_THE_END, "Invalid write of size 4"), (UNWRITTEN_LOCAL, "ninitialized value")],
)
def test_oclgrinds_report_fails_a_kernel_and_a_backend_with_its_line(tmp_path, body, words):
    place = f"in the kernel twice, line 4: {body}"
    done = under_oclgrind(tmp_path, sys.executable, "mine.py", body=body)
    assert done.returncode == 1 and words in done.stderr and place in done.stderr
    run = ("run", "--backend=mine.py:Mine", "--suite=ops", "--op=Neg", "--examples=20")
    done = under_oclgrind(tmp_path, "--log", "log", *COMMAND, *run, body=body)
    (row,) = json.loads((tmp_path / "kernelproof-report/results.json").read_text())["results"]
    assert done.returncode == 1 and {f["kind"] for f in row["findings"]} == {"memory"}
    assert any(words in f["message"] and place in f["message"] for f in row["findings"])


def test_a_sound_kernel_passes_under_oclgrind_unless_its_reports_are_out_of_sight(tmp_path):
    assert under_oclgrind(tmp_path, sys.executable, "mine.py").returncode == 0
    done = under_oclgrind(tmp_path, "--log", "log", sys.executable, "mine.py")
    assert done.returncode == 1 and "run it without --log" in done.stderr


def test_nothing_passes_once_oclgrind_has_stopped_reporting(tmp_path):
    again = "import mine, kernelproof as k\nfor _ in 'ab':\n try: k.check_kernel(mine.kernel, lambda x: 2 * x)\n except AssertionError: pass"  # noqa: E501
    done = under_oclgrind(
        tmp_path, "--max-errors", 2, sys.executable, "-c", again, body=PAST_THE_END
    )
    assert done.returncode == 1 and "Oclgrind has stopped reporting" in done.stderr


def test_the_guides_softmax_is_clean(tmp_path):
    example = ROOT / "examples/kernels/test_softmax.py"
    short = "import runpy, sys, kernelproof.kernels as k; k.EXAMPLES = 24; runpy.run_path(sys.argv[1])['test_softmax']()"  # noqa: E501
    done = under_oclgrind(tmp_path, sys.executable, "-c", short, example)
    assert (done.returncode, done.stderr) == (0, "")


def test_what_oclgrind_cannot_run_is_no_fault_of_the_kernel_and_no_pass(tmp_path):
    body = "if (i < n && __builtin_bitreverse32(i) != 1) y[i] = 2 * x[i];"
    check(body)
    done = under_oclgrind(tmp_path, sys.executable, "mine.py", body=body)
    assert "inconclusive" in done.stderr and "Oclgrind can't run it" in done.stderr


STRAYING = """\
from kernelproof.backends.opencl.backend import OpenCL
from kernelproof.backends.opencl import driver

driver._ENTRY.template = driver._ENTRY.template.replace("i < WORD(0)", "i <= WORD(0)")
"""


def test_our_own_kernels_are_clean_and_one_that_strays_is_not(tmp_path):
    run = (*COMMAND, "run", "--suite=ops", "--examples=8", "--op=Neg")
    done = under_oclgrind(tmp_path, *run, "--op=ArgMax", "--op=AvgPool", "--backend=opencl")
    assert done.returncode == 0, done.stdout
    (tmp_path / "straying.py").write_text(STRAYING)
    done = under_oclgrind(tmp_path, *run, "--backend=straying.py:OpenCL")
    assert done.returncode == 1 and "Oclgrind: Invalid" in done.stdout
    assert "in the kernel run_" in done.stdout
