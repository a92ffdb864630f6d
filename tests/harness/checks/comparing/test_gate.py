"""`compare` as a gate: chosen outputs, limits, samples by name, and saved outputs."""

import numpy as np
import onnxruntime
import pytest
from helpers import kernelproof
from onnx_models import decoder, perceptron, written

import kernelproof as kp

TWO = "(float[4, 8] x) => (float[4, 8] logits, float[4, 8] z) { logits = Mul(x, a)  z = Mul(x, b) }"


@pytest.fixture
def pair(tmp_path):
    """Two models whose `logits` are 10% apart, and whose `z` are 50%."""
    factors = {"first": (1, 1), "second": (1.1, 1.5)}
    return [
        written(tmp_path, TWO, n, a=np.float32(a), b=np.float32(b)) for n, (a, b) in factors.items()
    ]


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("--max-error 0.2", 1),
        ("--max-error 0.2 --output logits", 0),
        ("--max-error 0.05 --output logits", 1),
        ("--max-error 0.2 --max-error z=0.6", 0),
        ("--max-error z=0.6 --max-error 0.05", 1),
        ("--max-error logits=0.2", 1),  # z has no limit, so it must agree to rounding
    ],
)
def test_each_chosen_output_has_its_own_limit(pair, tmp_path, flags, status):
    assert kernelproof(tmp_path, "compare", *pair, *flags.split()).status == status


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"outputs": "logit"}, "unknown output 'logit'"),
        ({"max_error": {"y": 1}}, "unknown output 'y'"),
        ({"outputs": ["z"], "max_error": {"logits": 1}}, "add --output logits"),
        ({"max_error": {"z": float("nan")}}, "from zero up"),
        ({"min_top1": 95}, "from 0 to 1"),
    ],
)
def test_a_limit_that_could_hold_nothing_back_is_refused(pair, options, cause):
    with pytest.raises(kp.UsageError, match=cause):
        kp.compare(*pair, **options)


def test_a_limit_on_top1_needs_an_output_with_classes(tmp_path):
    model = written(tmp_path, "(float[1] x) => (float[1] y) { y = Neg(x) }")
    with pytest.raises(kp.UsageError, match="no output has classes"):
        kp.compare(model, model, min_top1=0.9)


def test_a_lost_output_fails_only_if_it_is_chosen(pair, tmp_path):
    fewer = written(tmp_path, "(float[4, 8] x) => (float[4, 8] logits) { logits = Identity(x) }")
    assert kp.compare(pair[0], fewer, outputs="logits").status == "pass"
    assert kp.compare(pair[0], fewer, outputs=["logits", "z"]).status == "fail"


def test_the_figures_of_a_large_output_are_those_of_the_whole(tmp_path):
    graph = "(float[3000, 1000] x) => (float[3000, 1000] logits) { logits = Max(x, least) }"
    models = (written(tmp_path, graph, f"at{n}", least=np.float32(n)) for n in (-9, 3))
    x = np.random.default_rng(0).normal(size=(3000, 1000)).astype(np.float32)
    x[:1500] += 3
    figures = kp.compare(*models, inputs={"x": x}, max_error=9).outputs["logits"]
    a, b = x.astype(float), np.maximum(x, 3).astype(float)
    p, q = (np.exp(y) / np.exp(y).sum(1, keepdims=True) for y in (a, b))
    assert figures["error"] == pytest.approx(np.linalg.norm(a - b) / np.linalg.norm(a))
    assert figures["cosine"] == pytest.approx(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b))
    assert figures["kl"] == pytest.approx((p * np.log(p / q)).sum(1).mean())


def test_kl_divergence_is_of_the_softmax_of_logits(pair):
    x = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float32)
    p, q = (np.exp(k * x) / np.exp(k * x).sum(-1, keepdims=True) for k in (1, 1.1))
    outputs = kp.compare(*pair, inputs={"x": x}).outputs
    assert outputs["logits"]["kl"] == pytest.approx((p * np.log(p / q)).sum(-1).mean(), rel=1e-3)
    assert "kl" not in outputs["z"]


@pytest.fixture
def clipped(tmp_path):
    """A model and one that clips it, with 500 samples of which one has a value that is clipped."""
    graph = "(float[64] x) => (float[64] y) { y = Min(x, most) }"
    (folder := tmp_path / "samples").mkdir()
    for index, x in enumerate(np.random.default_rng(0).normal(size=(500, 64))):
        x[:2] = (11, 12) if index == 317 else x[:2]
        np.save(folder / f"clip-{index}.npy", x)
    lifted = graph.replace("y = Min(x, most)", "over = Greater(x, most)  y = Where(over, k, x)")
    first = written(tmp_path, "(float[64] x) => (float[64] y) { y = Identity(x) }", "first")
    second = written(tmp_path, lifted, most=np.float32(11.5), k=np.float32(6))
    return first, second, f"--input={folder}"


@pytest.mark.parametrize(
    ("flag", "status"),
    [("--max-error=0.05", 1), ("--max-error=0.5", 0), ("--min-top1=1", 1), ("--min-top1=0.99", 0)],
)
def test_one_bad_sample_among_500_is_named(clipped, tmp_path, flag, status):
    ran = kernelproof(tmp_path, "compare", *clipped, flag)
    (row,) = ran.report["results"]
    assert (ran.status, row["cases"]) == (status, 500)
    assert row["details"]["outputs"][0]["worst_sample"] == "the sample clip-317.npy"
    assert ["clip-317.npy" in finding["message"] for finding in row["findings"]] == [True] * status


def test_caches_take_one_row_and_need_no_limit_of_their_own(tmp_path):
    models = decoder(tmp_path, "first"), decoder(tmp_path, "second", gain=1.02)
    report = kp.compare(*models, max_error={"logits": 0.1})
    assert report.status == "pass" and report.outputs["present.key"]["cache"]
    outputs = repr(report).split("\n\n")[1]
    assert "the furthest of 2 caches" in outputs and "present.key" not in outputs
    assert "output logits" in kp.compare(*models, max_error=1e-4).findings[0].message
    assert not kp.compare(*models, max_error={"logits": 0.1, "present.value": 1e-4})


@pytest.fixture
def saved(tmp_path):
    """A model, with a folder of its inputs and one of its outputs."""
    session = onnxruntime.InferenceSession(model := perceptron(tmp_path))
    for folder in ("inputs", "outputs"):
        (tmp_path / folder).mkdir()
    for index, x in enumerate(np.random.default_rng(0).normal(size=(20, 2, 32)).astype("f")):
        np.save(tmp_path / f"inputs/{index}.npy", x)
        np.savez(tmp_path / f"outputs/{index}.npz", out=session.run(None, {"x": x})[0].astype("d"))
    return tmp_path / "outputs", model, tmp_path / "inputs"


def test_the_original_may_be_saved_outputs(saved):
    outputs, model, inputs = saved
    report = kp.compare(outputs, model, inputs=inputs)
    assert (report.status, report.run.results[0].cases) == ("pass", 20)
    np.savez(outputs / "17.npz", out=np.load(outputs / "17.npz")["out"] * 1.001)
    assert "17.npz" in kp.compare(outputs, model, inputs=inputs).findings[0].message
    assert kp.compare(outputs, model, inputs=inputs, max_error=0.01).status == "pass"


def test_one_file_may_hold_inputs_and_outputs(saved, tmp_path):
    outputs, model, inputs = saved
    x, y = np.load(inputs / "3.npy"), np.load(outputs / "3.npz")["out"]
    for sign, status in ((1, 0), (-1, 1)):
        np.savez(tmp_path / "both.npz", x=x, y=sign * y)
        assert kernelproof(tmp_path, "compare", "both.npz", model).status == status
    np.save(tmp_path / "y.npy", y.astype(np.float16))
    assert kp.compare(tmp_path / "y.npy", model, inputs={"x": x}).status == "measured"


def test_saved_outputs_need_their_own_inputs(saved):
    outputs, model, inputs = saved
    with pytest.raises(kp.UsageError, match="need the inputs that gave them; add x"):
        kp.compare(outputs, model)
    np.savez(outputs / "5.npz", other=0)
    with pytest.raises(kp.UsageError, match=r"5\.npz: lacks out"):
        kp.compare(outputs, model, inputs=inputs)
    (inputs / "0.npy").unlink()
    with pytest.raises(kp.UsageError, match="20 samples, and --input has 19"):
        kp.compare(outputs, model, inputs=inputs)
