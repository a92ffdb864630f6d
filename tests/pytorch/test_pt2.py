"""Reading `.pt2` files: their meaning against eager PyTorch, and files that are bad or hostile."""

import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pt2_programs as programs
import pytest
import torch
from helpers import kernelproof
from pt2_programs import floats, saved

from kernelproof import UsageError, check, compare
from kernelproof.harness.checks.models.subjects import prepare
from kernelproof.harness.checks.models.trace.inputs import other_shapes
from kernelproof.models.reading import read_model

pytestmark = pytest.mark.filterwarnings("ignore")


def rewritten(path, ending, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, change(data) if name.endswith(ending) else data)
    return path


def in_json(change):
    def changed(data):
        change(parsed := json.loads(data))
        return json.dumps(parsed)

    return changed


@pytest.fixture
def classifier(tmp_path):
    return saved(tmp_path, programs.classifier, floats(2, 3, 4, 4))


@pytest.mark.parametrize("functional", [False, True])
def test_views_and_writes_mean_what_they_do_in_pytorch(tmp_path, functional):
    program = programs.exported(programs.writes_everywhere, floats(3, 4), floats(2, 3))
    program = program.run_decompositions({}) if functional else program
    torch.export.save(program, path := tmp_path / "model.pt2")
    case = prepare(path, whole_outputs=True)
    x, y, count = (torch.tensor(each) for each in case.feeds.values())
    module = programs.module(programs.writes_everywhere)
    module.count = count
    want = [*module(x, y), x, y, module.count]
    for got, expected in zip(case.trace.outputs.values(), want, strict=True):
        np.testing.assert_allclose(got, expected.numpy(), rtol=1e-5, atol=1e-6)
    assert check(path, "torch").ok


def test_reading_imports_no_torch_and_the_examples_are_the_defaults(classifier):
    code = (
        "import sys; from kernelproof.harness.checks.models.subjects import prepare;"
        f"(x,) = prepare({str(classifier)!r}).feeds.values();"
        "print(x.flat[5], 'torch' in sys.modules)"
    )
    value, imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (np.float32(value), imported) == (floats(2, 3, 4, 4).flatten()[5].item(), "False")


def test_free_sizes_keep_their_ranges_and_relations(tmp_path):
    def pairs(m, x, y):
        return x + y[1:].reshape(x.shape[0], 2).sum(1)

    rows = torch.export.Dim("rows", max=9)
    path = saved(tmp_path, pairs, floats(4), floats(9), free=({0: rows}, {0: 2 * rows + 1}))
    first, _ = (spec.name for spec in read_model(path).inputs)
    assert [x.shape for x in prepare(path, shapes={first: [7]}).feeds.values()] == [(7,), (15,)]
    assert [x.shape for x in other_shapes(prepare(path))[0].feeds.values()] == [(3,), (7,)]
    with pytest.raises(UsageError, match="outside the range"):
        prepare(path, shapes={first: [10]})


class Planted:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_a_pickle_among_the_examples_runs_no_code(classifier, tmp_path):
    torch.save(((Planted(mark := tmp_path / "ran"),), {}), hostile := io.BytesIO())
    rewritten(classifier, "sample_inputs/model.pt", lambda data: hostile.getvalue())
    assert check(classifier, "torch").ok and not mark.exists()
    pickle.loads(pickle.dumps(Planted(mark)))
    assert mark.exists()


def first_node(model):
    return model["graph_module"]["graph"]["nodes"][0]


def first_weight(listed):
    return next(iter(listed["config"].values()))


@pytest.mark.parametrize(
    ("ending", "change", "words"),
    [
        ("model.json", in_json(lambda m: m["schema_version"].update(major=9)), "--upgrade"),
        ("model.json", lambda data: data[:99], "damaged"),
        ("model.json", in_json(lambda m: first_node(m).update(target="os.system('x')")), "no name"),
        (
            "model.json",
            in_json(lambda m: m["graph_module"]["graph"]["nodes"].pop(0)),
            "nothing gives",
        ),
        ("weight_0", lambda data: data[:4], "damaged"),
        (
            "weights_config.json",
            in_json(lambda c: first_weight(c).update(use_pickle=True)),
            "pickle",
        ),
    ],
)
def test_a_bad_file_gets_one_line(classifier, tmp_path, ending, change, words):
    rewritten(classifier, ending, change)
    kernelproof(tmp_path, "check", classifier).assert_refused(words)


def test_a_flipped_bit_or_a_cut_is_damage_and_a_repacked_file_is_not(classifier, tmp_path):
    data, weight = classifier.read_bytes(), programs.WithWeights().conv.weight.detach().numpy()
    at = data.index(weight.tobytes())
    for damaged in (data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :], data[: len(data) // 2]):
        (copy := tmp_path / f"{len(damaged)}.pt2").write_bytes(damaged)
        with pytest.raises(UsageError, match="damaged"):
            read_model(copy)
    model = read_model(rewritten(classifier, "", bytes, zipfile.ZIP_DEFLATED))
    assert any(np.array_equal(x, weight) for x in model.weights())


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda m, x: torch.nn.functional.dropout(x, training=True), r"call eval\(\)"),
        (lambda m, x: x + torch.rand_like(x), "random numbers"),
        (lambda m, x: (x + 1)[1:].as_strided([2], [1], 0), "reads a view"),
        (lambda m, x: (x + 1).unsqueeze_(0), "layout in place"),
        (lambda m, x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)), "control flow"),
    ],
)
def test_what_cannot_be_judged_is_refused(tmp_path, function, words):
    with pytest.raises(UsageError, match=words):
        read_model(saved(tmp_path, function, floats(3)))


def test_an_op_with_no_reference_is_no_pass_on_the_runtime_that_would_judge_it():
    report = check(programs.exported(lambda m, x: torch.lgamma(x.abs() + 1), floats(3)), "torch")
    assert [row.status for row in report.results if row.suite == "models"] == ["inconclusive"]


def test_an_op_of_another_library_is_missing(classifier):
    foreign = in_json(lambda model: first_node(model).update(target="torch.ops.acme.conv.default"))
    (finding,) = check(rewritten(classifier, "model.json", foreign), "torch").findings
    assert (finding.kind, finding.op) == ("missing", "acme.conv.default")


@pytest.mark.parametrize(
    ("function", "matches"), [(programs.classifier, True), (programs.own_divisor, False)]
)
def test_compare_says_whether_an_export_matches(tmp_path, function, matches):
    program = programs.exported(function, floats(2, 3, 4, 4))
    torch.onnx.export(program, f=tmp_path / "model.onnx", dynamo=True, verbose=False)
    assert compare(program, tmp_path / "model.onnx").ok == matches


def test_a_module_is_no_model():
    with pytest.raises(UsageError, match=r"torch\.export\.export"):
        check(torch.nn.ReLU())
