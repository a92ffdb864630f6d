"""The files of a page: its code, the runtime, the model, and the answers that it should give."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ...backends import js, ortweb
from ...backends.tfjs.adapter import SCRIPTS
from ...backends.tfjs.releases import required_methods
from ...core import Array, dtype_name
from ...core.numerics import GLSL, LIBRARY, WGSL, NumericModel, in_half_floats
from ...core.results import FORMAT
from ...harness.checks.models.trace.case import DESCRIPTION, ModelCase
from ...harness.session import library_versions
from ...models.inputs import zeros_like
from ...models.source import ModelSource
from ...reference.oracle.envelope import Spread, last_places
from ..ledger import digest
from .bundles import BACKENDS, Bundles

MANIFEST = "kernelproof.json"
PART_BYTES = 4 * 2**20  # static hosts limit the size of a file
_STATIC = Path(__file__).with_name("static")
_GPU_WATCH = Path(ortweb.__file__).with_name("js") / "gpu.mjs"
_ERROR_SCOPES = Path(js.__file__).with_name("webgpu.mjs")
_WORKER_CODE = ("worker.js", "compare.js", "tfjs.js", "ortweb.js", "gpu.js")
_UNVERIFIED = "index.html"  # hosts add to it, and nothing else can vouch for it
_DOUBLED = 4096  # elements that worker.js adds, to see that a backend is alive
_NUMERICS = {"webgpu": WGSL, "webgl": GLSL, "wasm": LIBRARY, "cpu": LIBRARY}


@dataclass(frozen=True)
class Site:
    files: Mapping[str, bytes]  # the manifest comes last, after all that it names
    blind: tuple[str, ...]  # backends whose answers these inputs cannot confirm


def code_files() -> dict[str, bytes]:
    """Return the files that are the same for every model."""
    files = {file.name: file.read_bytes() for file in sorted(_STATIC.iterdir())}
    table = json.dumps(_methods_by_release(), indent=1)
    methods = (SCRIPTS / "methods.mjs").read_text("utf-8")
    files["methods.js"] = f"{methods}\nexport const REQUIRED_METHODS = {table};\n".encode()
    # The page loads each module from bytes that it has checked, so none may import another.
    watch = re.sub(
        rb"(?m)^import .*", lambda _: _ERROR_SCOPES.read_bytes(), _GPU_WATCH.read_bytes()
    )
    return files | {"gpu.js": watch}


def build_site(case: ModelCase, bundles: Bundles, timeout: float) -> Site:
    files = code_files()
    page_code = [name for name in files if name not in (*_WORKER_CODE, _UNVERIFIED)]
    backends = {name: _backend(case, bundles, name) for name in bundles.builds}
    for build in bundles.builds.values():
        files |= {
            bundles.place(path): path.read_bytes() for path in (*build.scripts, *build.binaries)
        }

    source, tensors = case.model.source, bytearray()
    inputs = {spec.name: case.feeds[spec.name] for spec in case.model.inputs}
    zeros = zeros_like(inputs)
    warm_up = zeros if case.takes(zeros) else inputs
    model = {
        "format": source.format,
        "digest": case.digest,
        "dynamic": source.dynamic,
        "inputs": [
            _tensor(name, x, tensors) | {"warmWithZeros": warm_up[name] is not x}
            for name, x in inputs.items()
        ],
        "outputs": [_output(name, case.trace.outputs[name], tensors) for name in source.outputs],
    }
    data = _model_data(source) | {"tensors": bytes(tensors)}
    parts = {key: _parts(content, files) for key, content in data.items()}
    runtime = bundles.runtime
    manifest = {
        "digest": "",
        "format": FORMAT,
        "versions": library_versions(),
        "runtime": {"key": runtime.key, "title": runtime.title, "release": bundles.release},
        "subject": case.subject,
        "seed": case.seed,
        "deadlineMs": timeout * 1000,
        "tolerance": DESCRIPTION,
        "model": model,
        "data": parts,
        "backends": backends,
        "workerCode": _WORKER_CODE,
        "pageCode": page_code,
        "files": {name: {"bytes": len(x), "digest": digest(x)} for name, x in files.items()},
    }
    manifest["digest"] = digest(_encoded(manifest))
    files[MANIFEST] = _encoded(manifest)
    return Site(files, tuple(name for name in backends if backends[name]["standard"]["blind"]))


def _encoded(manifest: Mapping[str, Any]) -> bytes:
    return json.dumps(manifest, indent=1, allow_nan=False).encode()


def _model_data(source: ModelSource) -> dict[str, bytes]:
    if source.format != "onnx":
        return {"topology": source.description.encode(), "weights": source.data}
    from ...backends.onnx.models import proto_of
    from ...backends.onnx.one_node import doubling_model

    models = {"weights": proto_of(source), "doubling": doubling_model(_DOUBLED)}
    return {key: model.SerializeToString() for key, model in models.items()}


def _backend(case: ModelCase, bundles: Bundles, name: str) -> dict[str, Any]:
    build = bundles.builds[name]
    return {
        "argument": f"{bundles.runtime.key}-{name}{build.options}",
        "scripts": list(map(bundles.place, build.scripts)),
        "binaries": list(map(bundles.place, build.binaries)),
        "versions": build.versions,
        "standard": _standard(case, _NUMERICS[name]),
        "halfStandard": _standard(case, in_half_floats(GLSL)) if name == "webgl" else None,
    }


def _standard(case: ModelCase, numerics: NumericModel) -> dict[str, Any]:
    """Return the expected outputs and their tolerances."""
    envelope, rules = case.envelope(numerics), []
    for name in case.model.source.outputs:
        want = envelope.outputs[name]
        blank = envelope.compare({name: np.zeros_like(want)}, {name: want})
        rule: dict[str, Any] = {"tolerance": None, "blankFails": bool(blank.mismatch)}
        if tolerance := envelope.tolerances[name]:
            tolerance = Spread.widest([tolerance, last_places(want)])
            rule |= {"tolerance": tolerance.peak, "rmsTolerance": tolerance.rms}
        # Its own answer is no standard, if a node has neither a reference nor a second opinion.
        is_blind = case.opinions and case.opinions.lacking
        rules.append(rule | {"tolerance": None} if is_blind else rule)
    judges_all = all(rule["tolerance"] is not None for rule in rules)
    confirms = judges_all and any(rule["blankFails"] for rule in rules)
    return {"numericModel": numerics.name, "rules": rules, "blind": not confirms}


def _tensor(name: str, array: Array, store: bytearray) -> dict[str, Any]:
    entry = {"name": name, "dtype": dtype_name(array), "shape": list(array.shape)}
    if array.dtype == object:
        return entry | {"strings": array.ravel().tolist()}
    start = len(store)
    store += array.astype(array.dtype.newbyteorder("<")).tobytes()
    return entry | {"start": start, "end": len(store)}


def _output(name: str, array: Array, store: bytearray) -> dict[str, Any]:
    """Return an output stored as numbers that JavaScript can subtract."""
    if (dtype := dtype_name(array)) not in ("float16", "int64", "uint64"):
        return _tensor(name, array, store)
    stored = "float32" if dtype == "float16" else "float64"
    return _tensor(name, array.astype(stored), store) | {"dtype": dtype, "stored": stored}


def _parts(content: bytes, files: dict[str, bytes]) -> list[str]:
    """Split content into `files`, named by digest so that no cache serves an older model's."""
    parts = []
    for start in range(0, len(content), PART_BYTES):
        part = content[start : start + PART_BYTES]
        files[path := f"data/{digest(part)[:16]}.bin"] = part
        parts.append(path)
    return parts


def _methods_by_release() -> dict[str, list[dict[str, Any]]]:
    """Return, for each backend, the releases at which its required methods change."""
    table: dict[str, list[dict[str, Any]]] = {}
    for backend, release in product(BACKENDS, product(range(10), range(30))):
        steps, methods = table.setdefault(backend, []), required_methods(release, backend)
        if not steps or steps[-1]["methods"] != methods:
            steps.append({"since": release, "methods": methods})
    return table
