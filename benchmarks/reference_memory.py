"""Peak memory and time of the reference on calls with large windows.

python benchmarks/reference_memory.py [GLOB ...]
"""

import sys
import time
import tracemalloc
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from kernelproof import evaluate

FIRST, LAST, FILTER = (1, 1, 512, 512), (1, 512, 512, 1), (31, 31, 1)
ONNX = {"kernel_shape": [31, 31], "pads": [15] * 4}
SAME = {"strides": 1, "pad": "same"}
POOL = SAME | {"filterSize": 31}
CALLS: list[tuple[str, dict[str, tuple[int, ...]], dict[str, Any]]] = [
    ("onnx.MaxPool", {"X": FIRST}, ONNX | {"outputs": 2}),
    ("onnx.AveragePool", {"X": FIRST}, ONNX),
    ("MaxPool", {"x": LAST}, POOL),
    ("AvgPoolGrad", {"dy": LAST, "input": LAST}, POOL),
    ("Dilation2D", {"x": LAST, "filter": FILTER}, SAME),
    ("Dilation2DBackpropInput", {"x": LAST, "filter": FILTER, "dy": LAST}, SAME),
    ("Conv2DBackpropFilter", {"x": LAST, "dy": LAST}, SAME | {"filterShape": [*FILTER, 1]}),
    ("onnx.ConvTranspose", {"X": FIRST, "W": (1, 1, 31, 31)}, {}),
    ("onnx.ConvTranspose", {"X": (1, 256, 8000), "W": (256, 128, 12)}, {"strides": [6]}),
    ("onnx.Conv", {"X": (1, 128, 48_000), "W": (128, 128, 11)}, {"pads": [5, 5]}),
    ("onnx.Conv", {"X": (1, 1000, 400), "W": (1000, 1000, 3)}, {"pads": [1, 1]}),
    ("onnx.Conv", {"X": (1, 1, 160_000), "W": (514, 1, 512)}, {"strides": [128]}),
    ("onnx.LRN", {"X": (1, 1024, 16, 16)}, {"size": 961}),
]


def main(globs: list[str]) -> None:
    rng = np.random.default_rng(0)
    evaluate("Neg", {"x": np.float32(1)})  # loads the references
    for op, shapes, attrs in CALLS:
        if not any(fnmatchcase(op, glob) for glob in globs):
            continue
        inputs = {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}
        tracemalloc.start()
        start = time.process_time()
        evaluate(op, inputs, attrs)
        seconds, (_, peak) = time.process_time() - start, tracemalloc.get_traced_memory()
        tracemalloc.stop()
        sizes = " ".join(str(list(shape)) for shape in shapes.values())
        print(f"{op:24}{sizes:48}{peak / 1e6:6.0f} MB{seconds:7.2f} s", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or ["*"])
