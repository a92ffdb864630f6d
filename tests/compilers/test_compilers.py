"""PyTorch's ways to a device, on the real runtimes."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pt2_programs as programs
import pytest
import torch
from helpers import kernelproof
from pt2_programs import floats, saved
from torch._subclasses import FakeTensor

from kernelproof import Unsupported, check
from kernelproof.backends.catalog import parse_backend
from kernelproof.backends.loading import load_backend
from kernelproof.backends.torch import compiling
from kernelproof.backends.torch.modules import Module
from kernelproof.core import Case
from kernelproof.core.errors import InputChanged
from kernelproof.core.settings.options import Settings
from kernelproof.models.reading import read_model
from kernelproof.models.source import IN_MODEL

pytestmark = pytest.mark.filterwarnings("ignore")


def test_a_sound_program_passes_with_every_node_judged_at_two_shapes(backend, tmp_path):
    free = ({0: torch.export.Dim("batch", max=8)},)
    path = saved(tmp_path, programs.classifier, floats(3, 3, 4, 4), free=free)
    report = check(path, backend)
    assert report.passed == [backend], report
    details = report.results[0].details
    assert (details["node_counts"]["judged"], details["node_counts"]["unjudged"]) == (5, 0)
    assert details["other_shapes"]
    on_host = {node["op"] for node in details.get("host_nodes", ())}
    assert ("aten.conv2d.default" in on_host) == (backend == "inductor")


@pytest.mark.parametrize(
    ("name", "function", "x", "line"),
    [
        ("executorch", programs.remainder, torch.tensor([-2, -6, 2]), "% 4"),
        ("executorch-xnnpack", programs.softmax_after_conv, floats(1, 3, 5, 6), "softmax(-1)"),
        ("torch-onnx", programs.own_divisor, floats(1, 1, 4, 4), "divisor_override=3"),
        ("torch-onnx", programs.shifted, floats(5, 8), "h[1:] = older"),
    ],
)
def test_a_fault_is_shown_at_its_source_line(only_on, name, function, x, line):
    only_on(name)
    (finding, *_) = check(programs.exported(function, x), name).findings
    assert line in finding.source.text and finding.source.file == programs.__file__


@pytest.mark.parametrize(
    ("name", "op"), [("executorch", "remainder.Scalar"), ("torch-onnx", "avg_pool2d.default")]
)
def test_generation_finds_a_fault_whose_script_shows_it(only_on, tmp_path, name, op):
    only_on(name)
    ran = kernelproof(tmp_path, "run", f"--backend={name}", f"--op=aten.{op}", "--suite=ops")
    finding = ran.row(f"aten.{op}")["findings"][0]
    script = (ran.out / finding["case"]).with_suffix(".py")
    shown = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (shown.returncode, shown.stdout.split()[-1]) == (1, "FAULT")
    assert "import kernelproof" not in script.read_text()


def test_a_declined_call_costs_no_other_in_its_module(only_on):
    only_on("executorch")
    backend, rng = load_backend(parse_backend("executorch", Settings())), np.random.default_rng(0)
    calls = [
        Case(
            "aten.maximum.default", {"self": rng.random((2, 2, 3, n)), "other": rng.random((3, n))}
        )
        for n in range(2, 8)
    ]
    calls[1::2] = [replace(call, setup=frozenset(["channels-last"])) for call in calls[1::2]]
    backend.run_ahead(calls)
    backend.compile = None  # every answer must come from that one module
    for call in calls[::2]:
        assert np.array_equal(backend.run_case(call)[0], np.maximum(*call.inputs.values()))
    for call in calls[1::2]:
        with pytest.raises(Unsupported, match="dim orders"):
            backend.run_case(call)


def test_inductors_calls_to_aten_dont_split_a_module_into_a_file_each(only_on, monkeypatch):
    only_on("inductor")
    from torch._inductor.async_compile import AsyncCompile

    backend, rng = load_backend(parse_backend("inductor", Settings())), np.random.default_rng(0)
    files, build = [], AsyncCompile.cpp_pybinding
    monkeypatch.setattr(AsyncCompile, "cpp_pybinding", lambda *a: files.append(a) or build(*a))
    calls = [
        Case(
            "aten.conv2d.default",
            {"input": rng.random((1, 2, n, n)), "weight": rng.random((3, 2, 2, 2))},
            {"stride": [1, 1], "padding": [0, 0], "dilation": [1, 1], "groups": 1},
            setup=frozenset([IN_MODEL]),
        )
        for n in range(3, 9)
    ]
    backend.run_ahead(calls)
    for call in calls:
        expected = torch.conv2d(*map(torch.from_numpy, call.inputs.values()))
        assert np.allclose(backend.run_case(call)[0], expected)
    assert len(files) == 2  # the changes of layout before the calls, and those after


def test_one_run_of_inductors_module_answers_a_case_of_each_shape(only_on, monkeypatch):
    only_on("inductor")
    backend, rng = load_backend(parse_backend("inductor", Settings())), np.random.default_rng(0)
    calls = [Case("aten.neg.default", {"self": rng.random(n)}) for n in (2, 3, 4) * 3]
    runs, run = [], Module.run
    monkeypatch.setattr(Module, "run", lambda *a: runs.append(a) or run(*a))

    def answered():
        backend.run_ahead(calls)
        return [np.array_equal(backend.run_case(x)[0], -x.inputs["self"]) for x in calls]

    assert all(answered()) and len(runs) == 3
    backend.run_case(calls[0])  # an answer is given once, so a second call runs again
    assert len(runs) == 4

    def overwriting(module, given):
        outputs = run(module, given)
        for (x,) in given.values():
            x.mul_(1 if x[0] != calls[4].inputs["self"][0] else 2)
        return outputs

    monkeypatch.setattr(Module, "run", overwriting)
    backend.run_ahead(calls)
    with pytest.raises(InputChanged):
        backend.run_case(calls[4])
    assert np.array_equal(backend.run_case(calls[3])[0], -calls[3].inputs["self"])


def test_inductor_compiles_an_ops_cases_and_their_long_forms_as_one_module(only_on, tmp_path):
    only_on("inductor")
    env = {**os.environ, "TORCHINDUCTOR_CACHE_DIR": str(cache := tmp_path / "cache")}
    ran = kernelproof(
        tmp_path, "run", "--backend=inductor", "--op=aten.floor.default", "--suite=ops", env=env
    )
    assert "axes of up to 33,001" in ran.row("aten.floor.default")["message"]
    assert len(list(cache.glob("*/*.main.so"))) == 2  # the other is the one that it starts with


def test_executorchs_verifier_reads_one_row_of_a_long_split(only_on, monkeypatch):
    only_on("executorch")
    backend = load_backend(parse_backend("executorch", Settings()))
    rows, index = set(), torch.Tensor.__getitem__
    monkeypatch.setattr(FakeTensor, "__getitem__", lambda x, at: rows.add(str(at)) or index(x, at))
    x = np.arange(600, dtype=np.float32).reshape(300, 2)
    pieces = backend.run_case(Case("aten.split.Tensor", {"self": x}, {"split_size": 200, "dim": 0}))
    assert [piece.tolist() for piece in pieces] == [x[:200].tolist(), x[200:].tolist()]
    assert "0" in rows and "1" not in rows


def test_a_missing_kernel_is_listed_before_anything_runs(only_on):
    only_on("executorch")
    program = programs.exported(lambda m, x: x.sort().values, floats(5))
    (finding,) = check(program, "executorch").findings
    assert (finding.kind, finding.op) == ("missing", "aten.sort.default")


@pytest.mark.parametrize(
    ("name", "op"), [("executorch-xnnpack", "avg_pool2d.default"), ("inductor", "bmm.default")]
)
def test_what_falls_back_is_not_credited(only_on, name, op):
    only_on(name)
    backend, x = load_backend(parse_backend(name, Settings())), np.ones((2, 8, 8), np.float32)
    window = {"kernel_size": [3, 3], "stride": [2, 2], "padding": [0, 0], "ceil_mode": True}
    pool = {"self": x[None]}, window | {"count_include_pad": True, "divisor_override": 2}
    with pytest.raises(Unsupported, match="it leaves this to"):
        backend.run(f"aten.{op}", *(pool if "pool" in op else ({"self": x, "mat2": x}, {})))
    assert backend.run("aten.abs.default", {"self": -x}, {})[0].sum() == x.size


@pytest.mark.parametrize(
    ("function", "op"),
    [
        (lambda m, x: x.sort().values + 1, "aten.sort.default"),
        (lambda m, x: x.relu() @ x, "aten.matmul.default"),
    ],
)
def test_inductor_names_the_nodes_that_it_leaves_to_aten(only_on, tmp_path, function, op):
    only_on("inductor")
    source = read_model(saved(tmp_path, function, floats(8, 8))).source
    on_host = load_backend(parse_backend("inductor", Settings())).host_nodes(source)
    assert [each for _, each in on_host] == [op]


@pytest.mark.parametrize(("installed", "fits"), [("2.15.0+cpu", True), ("2.16.0", False)])
def test_a_runtime_for_another_pytorch_is_named(monkeypatch, installed, fits):
    monkeypatch.setattr(compiling, "requires", lambda package: ["numpy", "torch==2.15.0"])
    monkeypatch.setattr(compiling, "version", {"torch": installed, "executorch": "1.6.0"}.get)
    conflict = compiling.conflict_of(["executorch"])
    assert conflict is None if fits else "executorch 1.6.0 needs torch==2.15.0" in conflict
