"""Node gets a block of calls at once, and each crash, hang and leak is still one case's."""

import numpy as np
import pytest
from helpers import tfjs

from kernelproof.backends.tfjs.node import TfjsCpu
from kernelproof.core import Case
from kernelproof.core.settings.options import Settings
from kernelproof.harness.session import Session

# The cpu backend's Abs calls this for each element.
PLANTED = """
const abs = Math.abs;
Math.abs = x => {
  if (x === -7001) process.exit(9);
  while (x === -7002);
  if (x === -7003) _tfengine.makeTensor(new Float32Array(1), [1], 'float32');
  return abs(x);
};
"""


def absolute(*numbers):
    return [Case("Abs", {"x": np.array([number], np.float32)}) for number in numbers]


@pytest.fixture
def runner(tmp_path, monkeypatch):
    (hook := tmp_path / "planted.cjs").write_text(PLANTED)
    monkeypatch.setenv("NODE_OPTIONS", f"--require={hook}")
    with Session(Settings(backends=("tfjs-cpu",), tfjs=str(tfjs()))) as session:
        yield session.runners[0]


def told(answer):
    return answer.mismatch.kind if answer.mismatch else (answer.outputs[0].item(), answer.leaked)


def test_a_crash_is_blamed_on_its_case_and_the_rest_go_on(runner):
    answers = runner.answers(absolute(-1, -2, -7001, -4, -5))
    assert list(map(told, answers)) == [(1, 0), (2, 0), "crash", (4, 0), (5, 0)]


def test_a_hang_is_blamed_on_its_case(runner):
    answers = runner.answers(absolute(-1, -2, -7002, -4), timeout=2)
    assert list(map(told, answers)) == [(1, 0), (2, 0), "timeout"]


def test_a_leak_is_blamed_on_its_case(runner):
    answers = runner.answers(absolute(-1, -7003, -3, -4))
    assert list(map(told, answers)) == [(1, 0), (7003, 1), (3, 0), (4, 0)]


def test_a_call_that_was_not_announced_gets_its_own_answer():
    backend = TfjsCpu(str(tfjs()))
    backend.run_ahead(absolute(-1, -2, -3))
    for case, want in zip(absolute(-1, -9, -3), (1, 9, 3), strict=True):
        assert backend.run("Abs", case.inputs, {})[0] == want
    backend.close()


def test_a_restart_forgets_all_that_the_packages_held():
    backend = TfjsCpu(str(tfjs()))
    backend.upload(np.ones(3, np.float32))
    assert backend.live_buffers() == 1
    backend.restart_runtime()
    assert backend.live_buffers() == 0
    backend.close()
