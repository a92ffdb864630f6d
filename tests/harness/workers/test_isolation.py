"""A backend can't take the run down, and nothing it starts outlives the run."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import COMMAND, Ran, kernelproof, write_backend

from kernelproof.backends.catalog import parse_backend
from kernelproof.core import processes
from kernelproof.core.case import Case
from kernelproof.core.settings.options import Settings
from kernelproof.harness.session import Session
from kernelproof.harness.workers import worker as supervising
from kernelproof.harness.workers.op_tasks import answer_all
from kernelproof.harness.workers.runner import Runner
from kernelproof.harness.workers.worker import Worker, WorkerLost

ADD = 'return [inputs["a"] + inputs["b"]]'
QUICK = ("--suite", "ops", "--op", "Add", "--examples", "24")
# Leaves the worker's process group, as a browser does.
SPAWN = """
def __init__(self):
    import subprocess
    subprocess.Popen(["sleep", "600"], start_new_session=True)
"""


@pytest.fixture
def marked():
    """An environment for a run. Afterwards, no process that inherited it may be alive."""
    token = uuid.uuid4().hex
    yield os.environ | {"KERNELPROOF_TEST_RUN": token}

    def survivors():
        every = psutil.process_iter(["environ", "cmdline"])
        return [p for p in every if (p.info["environ"] or {}).get("KERNELPROOF_TEST_RUN") == token]

    wait_for(lambda: not survivors())


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_segfault_is_a_crash_with_its_signal_and_output(tmp_path, marked):
    body = f"""
        if inputs["a"].dtype == np.int32:
            print("about to fall", file=sys.stderr)
            import ctypes; ctypes.string_at(0)
        {ADD}"""
    backend = write_backend(tmp_path, body, more=SPAWN)
    ran = kernelproof(tmp_path, "run", "--backend", backend, *QUICK, env=marked)
    row = ran.row("Add")
    (finding,) = row["findings"]
    assert (ran.status, finding["kind"], finding["traits"]) == (1, "crash", ["input=int32"])
    assert "SIGSEGV" in finding["message"]
    assert "about to fall" in finding["message"]
    assert "input=float32" in row["traits"], "the run goes on after the crash"
    assert row["cases"] + row["skipped"] == 24


def test_an_endless_loop_is_a_timeout(tmp_path, marked):
    backend = write_backend(tmp_path, "while True: pass")
    arguments = ("--suite", "ops", "--op", "Add", "--timeout", "0.4")
    ran = kernelproof(tmp_path, "run", "--backend", backend, *arguments, env=marked)
    assert ran.status == 1
    assert {finding["kind"] for finding in ran.row("Add")["findings"]} == {"timeout"}


def test_hangs_that_share_a_trait_hide_no_fault_without_it(tmp_path):
    body = """
        a, b = inputs["a"], inputs["b"]
        while not a.size + b.size and (a.dtype == np.int32 or a.ndim > 1): pass
        return [a + b + (a.size > 4096)]"""
    chosen = ("--backend", write_backend(tmp_path, body), "--suite", "ops", "--op", "Add")
    row = kernelproof(tmp_path, "run", *chosen, "--timeout", "1").row("Add")
    kinds = [finding["kind"] for finding in row["findings"]]
    assert kinds.count("timeout") == 2 and "value" in kinds
    assert row["skipped"] < row["cases"] / 4


def test_a_limit_on_cpu_time_ends_a_loop_and_spares_a_wait(tmp_path):
    body = "import time; time.sleep(1)\nwhile op == 'Loop': pass\nreturn []"
    worker = Worker(parse_backend(write_backend(tmp_path, body), Settings()), Settings.memory_cap)

    def answers(op, **limit):
        return list(worker.stream(answer_all, [Case(op, {})], timeout=60, **limit))

    try:
        answers("Wait")  # its imports are done now
        assert answers("Wait", cpu_limits=[0.3])[0][0].outputs == ()
        with pytest.raises(WorkerLost, match=r"0\.3 s of CPU time"):
            answers("Loop", cpu_limits=[0.3])
    finally:
        worker.close()


def test_a_limit_on_cpu_time_also_limits_growth(tmp_path):
    body = """
        import time
        kept = [(np.ones(2**20), time.sleep(0.03)) for _ in range(80)]
        return []"""
    worker = Worker(parse_backend(write_backend(tmp_path, body), Settings()), Settings.memory_cap)
    grow = partial(worker.stream, answer_all, [Case("Grow", {})], timeout=60)
    with closing(worker):
        assert [answer.outputs for (answer,) in grow(cpu_limits=[5])] == [()]
        with pytest.raises(WorkerLost, match="grew by over 256 MB"):
            list(grow(cpu_limits=[0.25]))


def test_a_frozen_machine_is_no_hang_and_hides_none(tmp_path, monkeypatch):
    """While the backend works, the clock leaps an hour, as it does over `docker pause`."""
    began, thawed = tmp_path / "began", tmp_path / "thawed"
    body = f"""
        open({str(began)!r}, "w").close()
        while op == "Hang" or not os.path.exists({str(thawed)!r}): __import__("time").sleep(0.01)
        return []"""
    worker = Worker(parse_backend(write_backend(tmp_path, body), Settings()), Settings.memory_cap)
    readings = []

    def clock():
        readings.append(began.exists())
        if sum(readings) == 10:
            thawed.touch()
        return time.monotonic() + 3600 * readings[-1]

    monkeypatch.setattr(supervising, "time", SimpleNamespace(monotonic=clock, sleep=time.sleep))
    with closing(worker):
        ((answer,),) = worker.stream(answer_all, [Case("Wait", {})], timeout=600)
        assert answer.outputs == ()
        began.unlink()
        with pytest.raises(WorkerLost, match=r"no answer within 0\.5 s"):
            list(worker.stream(answer_all, [Case("Hang", {})], timeout=0.5))


def test_a_case_of_a_models_size_gets_more_cpu_time(tmp_path):
    body = "import time\nend = time.process_time() + 1\nwhile time.process_time() < end: pass\n"
    body += "while inputs['x'].size != 100_000: pass\n"
    more = "hung_after_cpu_seconds = 0.3"
    backend = write_backend(tmp_path, body + "return [-inputs['x']]", ops=["Neg"], more=more)
    large, small, endless = (Case("Neg", {"x": np.ones(n, "f")}) for n in (100_000, 1, 100_001))
    with Session(Settings(backends=(backend,))) as session, session.runners[0].limited_cpu_time():
        spared, ended = session.runners[0].answers([large, small])
        (ended_later,) = session.runners[0].answers([endless])
    assert spared.mismatch is None
    assert "0.3 s of CPU time" in ended.mismatch.message
    assert "3 s of CPU time" in ended_later.mismatch.message


def test_exhausting_memory_is_a_crash_that_names_the_cap(tmp_path, marked):
    body = "hoard = []\nwhile True: hoard.append(np.ones(2**20))"
    backend = write_backend(tmp_path, body, ops=["LogicalNot"])
    arguments = ("--suite", "ops", "--op", "LogicalNot", "--examples", "2", "--memory-cap", "150")
    ran = kernelproof(tmp_path, "run", "--backend", backend, *arguments, env=marked)
    finding = ran.row("LogicalNot")["findings"][0]
    assert (ran.status, finding["kind"]) == (1, "crash")
    assert "memory cap of 150 MB" in finding["message"]


def test_printing_disturbs_nothing(tmp_path, marked):
    backend = write_backend(tmp_path, f'print("chatter" * 20000); os.write(1, b"\\xff"); {ADD}')
    ran = kernelproof(tmp_path, "run", "--backend", backend, *QUICK, env=marked)
    assert (ran.status, ran.row("Add")["status"]) == (0, "pass")
    assert "chatter" not in ran.stdout + ran.stderr


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("import no_such_driver", "no_such_driver"),
        ("def broken(:", "SyntaxError"),
        ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
    ],
)
def test_a_backend_that_fails_on_import_is_unavailable(tmp_path, marked, source, words):
    (tmp_path / "bad.py").write_text(source)
    ran = kernelproof(tmp_path, "run", "--backend", "bad.py:Mine", *QUICK, env=marked)
    ran.assert_refused("bad.py", words, status=3)
    assert ran.row("Add")["status"] == "unavailable"


def start_stuck_run(tmp_path, env, *more):
    """A run that has finished Abs and hangs in Add."""
    body = """
        if op == "Abs":
            return [np.abs(inputs["x"])]
        open("stuck", "w").close()
        while True: pass"""
    backend = write_backend(tmp_path, body, ops=["Abs", "Add"], more=SPAWN)
    words = ["run", "--backend", backend, "--op", "Abs", *QUICK, "--timeout", "300", *more]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell starts a background job with Ctrl-C ignored, and its children inherit that.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    run = subprocess.Popen(
        [*COMMAND, *words], cwd=tmp_path, env=env, process_group=0, preexec_fn=listen, **pipes
    )
    wait_for((tmp_path / "stuck").exists)
    return run


@pytest.mark.parametrize("workers", ["1", "2"])
def test_ctrl_c_ends_the_workers_and_writes_the_results_so_far(tmp_path, marked, workers):
    run = start_stuck_run(tmp_path, marked, "-n", workers)
    assert "Abs" in run.stdout.readline(), "the first progress line"
    os.killpg(run.pid, signal.SIGINT)
    stdout, stderr = run.communicate()
    ran = Ran(run.returncode, stdout, stderr, tmp_path / "kernelproof-report")
    ran.assert_refused("interrupted", status=130)
    assert ran.report["complete"] is False
    assert ran.row("Abs")["status"] == "pass"


def test_workers_end_when_the_harness_is_killed(tmp_path, marked):
    run = start_stuck_run(tmp_path, marked)
    assert len(psutil.Process(run.pid).children(recursive=True)) >= 2
    run.kill()
    run.communicate()


RESTARTS = """
def restart_runtime(self):
    self.fresh = True
"""


@pytest.mark.parametrize(("more", "same_process"), [(RESTARTS, True), ("", False)])
def test_only_a_backend_that_can_restart_its_runtime_keeps_its_worker(tmp_path, more, same_process):
    body = "return [np.array([os.getpid(), hasattr(self, 'fresh')])]"
    runner = Runner(parse_backend(write_backend(tmp_path, body, more=more), Settings()), Settings())
    with closing(runner):
        (before,) = runner.answers([Case("Add", {})])
        runner.refresh()
        (after,) = runner.answers([Case("Add", {})])
    assert (after.outputs[0][0] == before.outputs[0][0]) == same_process == after.outputs[0][1]


FINISHES_EVEN_CALLS = """
def run_ahead(self, calls):
    return {call: [-call.inputs["x"]] for call in calls if not call.inputs["x"] % 2}
"""


def test_answers_that_were_finished_ahead_keep_their_places_and_take_no_blame(tmp_path):
    body = "if inputs['x'] == 5: os.abort()\nreturn [inputs['x']]"
    spec = parse_backend(write_backend(tmp_path, body, more=FINISHES_EVEN_CALLS), Settings())
    cases = [Case("Neg", {"x": np.array(x, np.int32)}) for x in (2, 1, 4, 6, 3, 8, 5, 10)]
    with closing(Runner(spec, Settings())) as runner:
        *right, crash = runner.answers(cases)
    assert [answer.outputs[0] for answer in right] == [-2, 1, -4, -6, 3, -8]
    assert crash.fatal and runner.losses[0].case is cases[6]


@pytest.mark.parametrize("may_fork", [True, False])
def test_a_reset_forgets_earlier_calls_and_forks_only_if_it_may(tmp_path, may_fork):
    body = (
        "self.calls = getattr(self, 'calls', 0) + 1\nreturn [np.array([self.calls, os.getppid()])]"
    )
    more = "def survives_fork(self):\n    return True"
    spec = parse_backend(write_backend(tmp_path, body, more=more), Settings())
    with closing(Runner(spec, Settings())) as runner:
        seen = []
        for resets in (1, 2, 0):
            seen += [answer.outputs[0] for answer in runner.answers([Case("Add", {})] * 2)]
            for _ in range(resets):
                runner.reset(may_fork=may_fork)
    calls, parents = np.transpose(seen)
    assert list(calls) == [1, 2] * 3 and len(set(parents)) == (1 if may_fork else 3)


def test_messages_larger_than_the_connections_buffer_cross_both_ways(tmp_path):
    spec = parse_backend(write_backend(tmp_path, "return [inputs['x']]"), Settings())
    x = np.arange(2**22)
    with closing(Worker(spec, Settings.memory_cap)) as worker:
        answers = list(worker.stream(answer_all, [Case("Identity", {"x": x})] * 2, timeout=60))
    assert [np.array_equal(answer.outputs[0], x) for (answer,) in answers] == [True, True]


def test_a_scratch_folder_is_removed_by_the_next_only_once_its_owner_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    code = "with scratch_folder('test') as folder: print(folder, flush=True); input()"
    command = [sys.executable, "-c", f"from {processes.__name__} import scratch_folder\n{code}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, **pipes) as owner:
        theirs = Path(owner.stdout.readline().strip())
        with processes.scratch_folder("test"):
            assert theirs.is_dir()
        owner.kill()
    with processes.scratch_folder("test") as ours:
        assert list(tmp_path.iterdir()) == [ours]
    assert list(tmp_path.iterdir()) == []
