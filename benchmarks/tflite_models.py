"""Verdict, time and memory of the bare `kernelproof check` on 18 published `.tflite` models.

python benchmarks/tflite_models.py [--backend NAME]... [MODEL]...
"""

import argparse
import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from check_model import measure
from real_models import tflite_models
from tabulate import tabulate

BACKENDS = ("litert-cpu", "litert-xnnpack", "litert-gpu")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="MODEL")
    parser.add_argument("--backend", action="append")
    parser.add_argument("--out", type=Path, help="keep the reports here")
    options, models, rows = parser.parse_args(), tflite_models(), []
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names or models:
            for backend in options.backend or BACKENDS:
                out = (options.out or Path(scratch)) / f"{name}-{backend}"
                row = asdict(measure(models[name], backend, out))
                results = json.loads((out / "results.json").read_text())["results"]
                counts = results[0].get("details", {}).get("node_counts", {})
                rows.append(row | {key: counts.get(key) for key in ("judged", "unjudged")})
                print(rows[-1], file=sys.stderr, flush=True)
    print(tabulate(rows, "keys", floatfmt=".0f"))
    return int(any(row["verdict"].startswith("no verdict") for row in rows))


if __name__ == "__main__":
    sys.exit(main())
