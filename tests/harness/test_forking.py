"""A worker that is renewed by a fork forgets as much as a new one, and survives a crash."""

from helpers import kernelproof, write_backend

FORKS = """
calls = 0
def survives_fork(self):
    open(__file__ + ".starts", "a").write("x")
    return True
"""


def findings(tmp_path, fault):
    body = f"type(self).calls += 1\n{fault}\nreturn [inputs['a'] + inputs['b']]"
    backend = write_backend(tmp_path, body, more=FORKS)
    ran = kernelproof(
        tmp_path, "run", "--backend", backend, "--suite=ops", "--op=Add", "--examples=60"
    )
    assert (tmp_path / "mine.py.starts").read_text() == "x"
    return ran.row("Add")["findings"]


def test_a_crash_is_shrunk_and_told_as_from_a_whole_worker(tmp_path):
    (found,) = findings(tmp_path, "if inputs['a'].ndim > 2: print('last words'); os.abort()")
    assert found["kind"] == "crash" and "rank>=3" in found["traits"]
    assert "killed by SIGABRT" in found["message"] and "last words" in found["message"]


def test_what_needs_earlier_calls_does_not_recur_in_a_renewed_one(tmp_path):
    (found,) = findings(tmp_path, "if self.calls > 20: return [inputs['a'] * 0 + inputs['b'] * 0]")
    assert found["kind"] == "state"
