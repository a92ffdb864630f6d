"""The module that an app imports, in Chromium."""

import pytest
from helpers import tfjs
from hosting import run_first_in_workers, webgl_fault
from tfjs_projects import CORE, CPU, UNION, two_cpu_backends, two_unions

from kernelproof.backends.tfjs.packages import find_package

MODULE = "import('./my app/check/kernelproof.js')"
SELECT = f"""async options => (await {MODULE}).selectBackend({{tf: globalThis.tf, ...options}})
    .catch(({{name, passedOver}}) => ({{name, passedOver}}))"""


@pytest.fixture
def app(page, address):
    page.goto(address + "app.html")
    return page


def load(app, project, *names):
    for package in (find_package(project, name) for name in names):
        app.add_script_tag(path=package.path / package.bundle)


def test_with_no_fault_it_activates_the_first_choice(app):
    load(app, tfjs(), CORE, CPU, f"{UNION}-backend-webgl")
    app.evaluate("tf.setBackend('cpu')")
    chosen = app.evaluate(SELECT, {"prefer": ["webgl", "cpu"], "base": "my app/check"})
    assert chosen == {"backend": "webgl", "passedOver": [], "warnings": []}
    assert app.evaluate("tf.getBackend()") == "webgl"

    chosen = app.evaluate(SELECT, {"prefer": ["wasm", "constructor", "tfjs-cpu"]})
    assert chosen["backend"] == app.evaluate("tf.getBackend()") == "cpu"
    assert [passed["status"] for passed in chosen["passedOver"]] == ["unavailable"] * 2


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        ({"fail_allocation": 5}, "error", "Unable to create WebGLTexture"),
        ({"fail_link": 2}, "error", "Failed to link vertex and fragment shaders"),
        ({"lose_context": 2}, "crash", "the WebGL context was lost"),
    ],
)
def test_it_passes_over_a_failing_gpu(app, fault, kind, words):
    run_first_in_workers(app, webgl_fault(**fault))
    chosen = app.evaluate(SELECT, {"prefer": ["webgl", "wasm", "cpu"]})
    (passed,) = chosen["passedOver"]
    assert (chosen["backend"], passed["backend"], passed["kind"]) == ("wasm", "webgl", kind)
    assert passed["reason"].startswith("during the warm-up") and words in passed["reason"]


def test_a_half_float_gpu_is_held_to_its_own_precision(app):
    run_first_in_workers(app, webgl_fault(half_float=True))
    assert app.evaluate(SELECT, {"prefer": ["webgl", "cpu"]})["backend"] == "webgl"


def test_a_driver_that_never_returns_meets_the_deadline(app):
    run_first_in_workers(app, "OffscreenCanvas.prototype.getContext = () => { for (;;); }")
    with app.expect_worker():
        refusal = app.evaluate(SELECT, {"prefer": ["webgl"], "deadlineMs": 300})
    assert refusal["name"] == "NoWorkingBackend"
    (passed,) = refusal["passedOver"]
    assert (passed["kind"], passed["reason"]) == ("timeout", "during the start: no answer in 0.3 s")
    for _ in range(600):  # Chromium takes two seconds to end a worker that is busy
        if app.workers:
            app.wait_for_timeout(100)
    assert not app.workers


@pytest.mark.parametrize(
    ("project", "sound", "mixed"),
    [
        (two_cpu_backends, (CORE, CPU), (CORE, "cpu-old", CPU)),
        (two_unions, ("tfjs-old",), ("tfjs-old", UNION)),
    ],
)
def test_the_contract_holds_the_apps_own_tf(app, project, sound, mixed):
    load(app, project(), *sound)
    chosen = app.evaluate(SELECT, {"prefer": ["cpu"]})
    assert chosen["backend"] == "cpu"
    assert "the trials ran on 4.22.0" in chosen["warnings"][0]

    app.reload()
    load(app, project(), *mixed)
    (passed,) = app.evaluate(SELECT, {"prefer": ["cpu"]})["passedOver"]
    assert passed["kind"] == "contract" and "the cpu backend lacks incRef" in passed["reason"]
    assert app.evaluate(f"async () => (await {MODULE}).checkContract(tf)") == [passed["reason"]]
    with pytest.raises(Exception, match="incRef"):  # what the app would have met
        app.evaluate("void tf.reshape(tf.tensor([1, 2]), [2, 1])")


def test_an_inherited_stub_is_no_method(app):
    load(app, tfjs(), CORE, CPU)
    check = f"async () => (await {MODULE}).checkContract(tf)"
    assert app.evaluate(check) == []
    app.evaluate("delete Object.getPrototypeOf(tf.backend()).refCount")
    assert "lacks refCount" in app.evaluate(check)[0]
