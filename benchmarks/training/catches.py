"""How many subtly wrong training kernels are caught, and how many correct ones are accused.

python benchmarks/training/catches.py [--seed N] [KERNEL ...]

`torch.testing.assert_close` gets normal values in three sizes, forward and backward, against the
reference in float32. A fault counts as caught only in a dtype in which its correct twin passes.
"""

import argparse
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from subjects import SUBJECTS, Subject
from tabulate import tabulate

import kernelproof.torch
from kernelproof import KernelFailure
from kernelproof.reference.formulas.shapes import NamedShapes

DTYPES = ("float32", "float16", "bfloat16")
SIZES = ((4, 64), (33, 200), (128, 1024))  # of the first axis and of the last; others have 32


class Timed:
    """A kernel that counts its own CPU time, forward and backward."""

    def __init__(self, kernel: Callable[..., Any]) -> None:
        self.seconds, self._started, self._kernel = 0.0, 0.0, kernel

    def _start(self, *gradients: Any) -> None:
        self._started = time.process_time()

    def _stop(self, *gradients: Any) -> None:
        self.seconds += time.process_time() - self._started

    def __call__(self, *inputs: torch.Tensor) -> torch.Tensor:
        self._start()
        try:
            output = self._kernel(*inputs)
        finally:
            self._stop()
        output.grad_fn.register_prehook(self._start)
        output.grad_fn.register_hook(self._stop)
        return output


def kernelproof_fails(subject: Subject, kernel: Any, dtype: str, seed: int) -> bool:
    options = {"shapes": subject.shapes, "values": subject.values, "dtypes": dtype, "seed": seed}
    try:
        kernelproof.torch.check_kernel(kernel, subject.reference, **options)
    except KernelFailure as failure:
        print(f"  {dtype}: {str(failure).splitlines()[0]:.150}", file=sys.stderr)
        return True
    return False


def assert_close_fails(subject: Subject, kernel: Any, dtype: str, seed: int) -> bool:
    torch.manual_seed(seed)
    named = NamedShapes.parse(subject.shapes)
    for first, last in SIZES:
        sizes = dict.fromkeys(named.names, 32) | {named.names[0]: first, named.names[-1]: last}
        inputs = [
            torch.randint(*subject.values[name].limits(sizes), shape)
            if name in subject.values
            else torch.randn(shape).to(getattr(torch, dtype)).requires_grad_()
            for name, shape in named.at(sizes).items()
        ]
        wide = [x.float() if x.requires_grad else x for x in inputs]
        leaves = [x for x in inputs if x.requires_grad]
        got, want = kernel(*inputs), subject.reference(*wide)
        upstream = torch.randn_like(got)
        try:
            torch.testing.assert_close(
                (got, *torch.autograd.grad(got, leaves, upstream)),
                (want.to(got.dtype), *torch.autograd.grad(want, leaves, upstream.float())),
            )
        except AssertionError:
            return True
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="*")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    torch.set_num_threads(1)
    methods, rows, times, accused = (kernelproof_fails, assert_close_fails), [], {}, [0, 0]
    subjects = [s for s in SUBJECTS if not given.kernels or s.build.__name__ in given.kernels]
    for subject in subjects:
        name, trusted = subject.build.__name__, [[], []]
        print(name, file=sys.stderr)
        for dtype in DTYPES:
            for place, fails in enumerate(methods):
                kernel, start = Timed(subject.build()), time.process_time()
                is_accused = fails(subject, kernel, dtype, given.seed)
                times.setdefault((name, dtype), time.process_time() - start - kernel.seconds)
                accused[place] += is_accused
                trusted[place] += [] if is_accused else [dtype]
        for fault in (*subject.forward_faults, *subject.backward_faults):
            print(f"{name}: {fault}", file=sys.stderr)
            kernel = subject.build(fault)
            caught = [
                next((d for d in dtypes if fails(subject, kernel, d, given.seed)), "")
                for fails, dtypes in zip(methods, trusted, strict=True)
            ]
            way = "backward" if fault in subject.backward_faults else "forward"
            rows.append((name, fault, way, *caught))
    counts = [sum(bool(row[place]) for row in rows) for place in (-2, -1)]
    totals = [
        (f"Caught, of {len(rows)}", "", "", *counts),
        (f"Correct ones accused, of {len(times)}", "", "", *accused),
    ]
    heads = ["Kernel", "Fault", "Pass", "kernelproof", "torch.testing.assert_close"]
    print(tabulate([*rows, *totals], heads, "github"), end="\n\n")
    table = [(s.build.__name__, *(times[s.build.__name__, d] for d in DTYPES)) for s in subjects]
    print(tabulate(table, ["CPU seconds of a check", *DTYPES], "github", floatfmt=".1f"))
    return int(counts[0] < len(rows) - 1 or accused[0] > 0)


if __name__ == "__main__":
    sys.exit(main())
