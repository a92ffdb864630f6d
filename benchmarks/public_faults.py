"""Does generation, at default counts, find faults that others have reported?

python benchmarks/public_faults.py [RELEASE ...]

Each release that has a fault is installed beside this environment, and runs the op or the idiom as
the default run would. Linux only, and Python 3.11, for which these releases have wheels.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tabulate import tabulate


class Fault(NamedTuple):
    summary: str
    releases: str
    subject: str
    kind: str
    traits: str  # that the finding must have; "|" separates alternatives
    words: str = ""  # of its message


OLD_RUNTIME = "onnxruntime==1.19.2 onnxruntime==1.23.2"
RUNTIME, OPENVINO = "onnxruntime==1.23.2", "openvino==2024.0.0"
TWO_REDUCTIONS = "|".join(f"Reduce{op}:keepdims" for op in ("Sum", "Mean", "Max", "Min", "L1"))
FAULTS = (
    Fault(
        "Sub of uint8 stops at 0", f"{OPENVINO} openvino==2026.5.1", "onnx.Sub", "value", "", "255"
    ),
    Fault("Two reductions merge wrongly", OPENVINO, "onnx.reductions", "shape", TWO_REDUCTIONS),
    Fault("A Loop of no trips is empty", OPENVINO, "onnx.loops", "shape", "for-loop loop:no-trips"),
    Fault("Blocks of 512 give no output", OLD_RUNTIME, "*.MatMulNBits", "value", "block>=128"),
    Fault("Softcap follows the mask", RUNTIME, "onnx.Attention", "value", "softcap with-attn_mask"),
    Fault("float16 is truncated", OLD_RUNTIME, "onnx.QuantizeLinear", "value", "input=float16"),
    Fault("int8 softmax wraps", OLD_RUNTIME, "*.QLinearSoftmax", "value", "input=int8", "got -12"),
    Fault(
        "Packed zero points are misread",
        *(RUNTIME, "*.GatherBlockQuantized", "value", "bits=4 input=uint8 with-zero_points"),
    ),
    Fault(
        "A no-op's reader is rewired",
        *(RUNTIME, "onnx.no-ops-in-arithmetic", "error", "pass=DivMulFusion", "Node input"),
    ),
    Fault(
        "int8 loses its sign in a Reshape",
        *(RUNTIME, "onnx.signed-movement", "value", "Reshape pass=QDQPropagationTransformer"),
    ),
    Fault(
        "A quantised Resize truncates",
        *(RUNTIME, "onnx.quantised-resampling", "value", "Resize:mode=linear"),
    ),
    Fault("A shape is fused as data", RUNTIME, "onnx.fed-shapes", "error", "pass=ReshapeFusion"),
)


def rows_on(release: str, subjects: set[str]) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*pip, f"--target={folder}/release", release], check=True)
        command = [sys.executable, "-P", "-m", "kernelproof", "run", f"--out={folder}/report"]
        command += [f"--backend={release.partition('=')[0]}", "--suite=ops", "--suite=graphs"]
        subprocess.run(
            [*command, *(f"--op={subject}" for subject in sorted(subjects))],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": f"{folder}/release"},
            stdout=subprocess.DEVNULL,
            check=False,
        )
        return list(json.loads(Path(folder, "report", "results.json").read_text())["results"])


def is_found(fault: Fault, rows: list[Any]) -> bool:
    own = (row for row in rows if row["subject"].endswith(fault.subject.lstrip("*")))
    return any(
        finding["kind"] == fault.kind
        and fault.words in finding["message"]
        and all(set(each.split("|")) & set(finding["traits"]) for each in fault.traits.split())
        for row in own
        for finding in row["findings"]
    )


def results(wanted: list[str]) -> Iterator[tuple[str, str, bool]]:
    for release in wanted or sorted({each for f in FAULTS for each in f.releases.split()}):
        faults = [fault for fault in FAULTS if release in fault.releases.split()]
        rows = rows_on(release, {fault.subject for fault in faults})
        yield from ((fault.summary, release, is_found(fault, rows)) for fault in faults)


if __name__ == "__main__":
    table = list(results(sys.argv[1:]))
    print(tabulate(table, ["fault", "release", "found"], "github"))
    sys.exit(not all(found for *_, found in table))
