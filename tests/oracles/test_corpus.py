"""Each fault in the corpus is real: TensorFlow disagrees, and the public op shows it."""

import json
import shutil
import subprocess

import numpy as np
import pytest
from helpers import ROOT, tfjs
from tensorflow_oracle import NoAnswer, all_calls, answer

from kernelproof.core.dtypes import DTYPES
from kernelproof.core.numerics import GLSL, LIBRARY, WGSL
from kernelproof.core.settings.options import Settings
from kernelproof.harness.checks.replay import load_case, replay_case
from kernelproof.harness.session import Session

FILES = sorted((ROOT / "suites" / "corpus" / "tfjs").glob("*.json"))
CALLS = all_calls()
SCRIPT = (ROOT / "tests" / "support" / "public_call.js").read_text()
CHROMIUM_FLAGS = """--use-angle=swiftshader --enable-unsafe-swiftshader --enable-unsafe-webgpu
--enable-features=Vulkan --use-vulkan=swiftshader --use-webgpu-adapter=swiftshader"""

every_file = pytest.mark.parametrize("path", FILES, ids=[path.stem for path in FILES])


@every_file
def test_tensorflow_gives_the_expected_answer(path):
    subject = load_case(path).subject
    try:
        if any(part.may_raise for output in subject.expectation.outputs for part in output.open):
            raise NoAnswer("the op lets it refuse this call")
        if subject.op.name not in CALLS:
            raise NoAnswer(subject.op.differs)
        got = answer(CALLS[subject.op.name], subject.case)
    except NoAnswer as reason:
        pytest.skip(f"TensorFlow has no answer: {reason}")
    assert not subject.expectation.judge(got).mismatch


def in_node(folder, backend, case):
    program = f"""
        delete globalThis.fetch;
        const tf = require('@tensorflow/tfjs-core');
        const report = seen => console.log(JSON.stringify(seen));
        require('@tensorflow/tfjs-backend-{backend}');
        require('@tensorflow/tfjs-layers');  // which registers the gradients
        {SCRIPT}
        publicCall(tf, '{backend}', {json.dumps(case)}).then(report);"""
    try:
        done = subprocess.run(
            ["node", "-e", program], cwd=folder, capture_output=True, text=True, timeout=30
        )
    except subprocess.TimeoutExpired:
        return {"error": "it hangs"}
    assert done.stdout, done.stderr[-600:]
    return json.loads(done.stdout.splitlines()[-1])


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS.split()
        )


def in_browser(browser, folder, backend, case):
    with browser.new_page() as page:
        page.route("**/*", lambda route: route.fulfill(content_type="text/html", body=""))
        page.goto("http://localhost/")  # WebGPU needs a secure context
        for name in ("core", "backend-cpu", f"backend-{backend}", "layers"):
            page.add_script_tag(
                path=folder / f"node_modules/@tensorflow/tfjs-{name}/dist/tf-{name}.js"
            )
        page.add_script_tag(content=SCRIPT)
        # Small tensors would go to the CPU, where an app's larger ones don't.
        page.evaluate(f"tf.env().set('{backend.upper()}_CPU_FORWARD', false)")
        if backend == "webgl":
            page.evaluate("tf.env().set('TOPK_LAST_DIM_CPU_HANDOFF_SIZE_THRESHOLD', 0)")
        return page.evaluate("([backend, c]) => publicCall(tf, backend, c)", [backend, case])


def shows_a_fault(seen, subject, model):
    if "error" in seen or seen["changed"] or seen["leaked"]:
        return True
    got = []
    for output in seen["outputs"]:
        dtype, shape = output["dtype"], output["shape"]
        values = np.array(output["values"], object if dtype == "string" else float)
        values = values.view(complex) if dtype == "complex64" else values
        typed = values.astype(DTYPES[dtype].numpy)
        if typed.size != np.prod(shape) or (dtype in ("bool", "int32") and (typed != values).any()):
            return True
        got.append(typed.reshape(shape))
    return bool(subject.under(model).expectation.judge(got).mismatch)


def kernel_fails_hard(path, case, backend):
    folder = str(tfjs(case["fails_on"]["version"]))
    with Session(Settings(backends=(f"tfjs-{backend}",), tfjs=folder)) as session:
        result = replay_case(session, session.runners[0], load_case(path, is_users=False))
    # A wrong shape or a freed input makes the code around the kernel throw.
    return any(finding.kind != "value" for finding in result.findings)


def public_call_fails(request, path, case, backend):
    folder, subject = tfjs(case["fails_on"]["version"]), load_case(path).subject
    model = {"webgl": GLSL, "webgpu": WGSL}.get(backend, LIBRARY)
    if model is LIBRARY:
        seen = in_node(folder, backend, case)
    else:
        seen = in_browser(request.getfixturevalue("browser"), folder, backend, case)
    assert "unavailable" not in seen
    if "error" in seen:  # it must be the kernel's, and not a slip in the call
        assert kernel_fails_hard(path, case, backend), seen
    return shows_a_fault(seen, subject, model)


@every_file
def test_the_public_op_shows_the_fault(request, path):
    case = json.loads(path.read_text())
    for backend in (case["fails_on"]["backend"], *case.get("also_fails_on", ())):
        assert public_call_fails(request, path, case, backend.removeprefix("tfjs-")), backend


def test_the_public_op_passes_where_there_is_no_fault(request):
    path = ROOT / "suites" / "corpus" / "tfjs" / "cast-to-bool.json"
    assert not public_call_fails(request, path, json.loads(path.read_text()), "cpu")
