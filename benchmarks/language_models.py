"""Time and memory of `kernelproof check` on a language model, and on gigabytes of weights.

python benchmarks/language_models.py [--models FOLDER] [ROW]...

The models take 6 GB in FOLDER, where those that are there already are used again. SmolLM2 is built
by onnxruntime-genai, which needs PyTorch and transformers: `tox -e language` installs them.
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
from check_model import Measured, measure
from tabulate import tabulate

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDTH = 4096
OWN_MEGABYTES = 1500


def smollm2(precision: str, layers: int, folder: Path) -> None:
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOLLM2]
    options = ["-o", folder, "-p", precision, "-e", "cpu", "-c", folder.parent / "cache"]
    options += ["--extra_options", "hf_token=false", f"num_hidden_layers={layers}"]
    subprocess.run([*builder, *options], check=True, capture_output=True)


def products(layers: int, folder: Path) -> None:
    """Write a chain of matrix products, each with 67 MB of weights."""
    helper, rng, nodes, weights = onnx.helper, np.random.default_rng(0), [], []
    with (folder / "weights").open("wb") as file:
        for layer in range(layers):
            weight = onnx.TensorProto(name=f"w{layer}", data_type=1, dims=[WIDTH, WIDTH])
            weight.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": "weights", "offset": file.tell(), "length": 4 * WIDTH**2}
            for key, value in place.items():
                weight.external_data.add(key=key, value=str(value))
            file.write(rng.standard_normal((WIDTH, WIDTH), np.float32) / np.float32(WIDTH**0.5))
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{layer}", weight.name], [f"x{layer + 1}"]))
    x, y = (helper.make_tensor_value_info(f"x{end}", 1, [1, WIDTH]) for end in (0, layers))
    graph = helper.make_graph(nodes, "products", [x], [y], weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])
    onnx.save(model, folder / "model.onnx")


MODELS = {
    "smol-int4": partial(smollm2, "int4", 30),
    "smol-fp32": partial(smollm2, "fp32", 30),
    "smol-3-layers": partial(smollm2, "fp32", 3),
    "products-6": partial(products, 6),
    "products-60": partial(products, 60),
}


class Row(NamedTuple):
    model: str
    backend: str = "onnxruntime"
    flags: tuple[str, ...] = ()
    cpu_seconds: float = np.inf  # targets, for the whole process tree
    megabytes: float = np.inf


ROWS = {
    "int4": Row("smol-int4", cpu_seconds=60, megabytes=2000),
    "float32": Row("smol-fp32", cpu_seconds=60, megabytes=2000),
    "3-layers": Row("smol-3-layers"),
    "openvino": Row("smol-fp32", "openvino"),
    "2048-tokens": Row("smol-fp32", flags=("--shape=input_ids=1,2048",)),
    "0.4-GB": Row("products-6"),
    "4-GB": Row("products-60"),
}


def is_met(row: Row, measured: Measured) -> bool:
    return (
        measured.verdict == "pass"
        and measured.cpu_seconds <= row.cpu_seconds
        and measured.megabytes <= row.megabytes
        and measured.harness_megabytes <= OWN_MEGABYTES
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument("--models", type=Path, metavar="FOLDER", help="keep the models here")
    options, results = parser.parse_args(), {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.rows or ROWS:
            row = ROWS[name]
            folder = (options.models or Path(scratch)) / row.model
            if not (folder / "model.onnx").exists():
                folder.mkdir(parents=True, exist_ok=True)
                MODELS[row.model](folder)
            results[name] = measure(folder, row.backend, Path(scratch, "report"), *row.flags)
            print(name, results[name], file=sys.stderr, flush=True)
    print(tabulate(results.values(), "keys", floatfmt=".0f", showindex=list(results)))
    missed = [name for name, measured in results.items() if not is_met(ROWS[name], measured)]
    print(f"Missed: {', '.join(missed)}" if missed else "Every target is met")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
