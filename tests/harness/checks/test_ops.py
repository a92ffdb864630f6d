"""The ops suite passes a backend only if each class of size was judged."""

import pytest
from helpers import kernelproof, write_backend


def row_of_abs(folder, twist, *flags):
    body = f"x = inputs['x']; y = np.array(np.abs(x))\n{twist}\nreturn [y]"
    backend = write_backend(folder, body, ops=["Abs"])
    words = ("--backend", backend, "--suite", "ops", "--op", "Abs", *flags)
    ran = kernelproof(folder, "run", *words)
    return ran.status, ran.row("Abs")


def test_a_pass_says_what_it_covered(tmp_path):
    status, row = row_of_abs(tmp_path, "")
    assert status == 0 and "in float32, int32, with axes of up to 33,001" in row["message"]
    assert "33,001" not in row_of_abs(tmp_path, "", "--examples", 20)[1]["message"]


@pytest.mark.parametrize(
    "twist",
    [
        "if x.ndim: y[..., 32768:] = 0",
        "if x.ndim > 1: y[..., 256:, 256:] = 0",
    ],
    ids=["one very long axis", "two long axes"],
)
def test_a_fault_past_the_generated_sizes_is_found(tmp_path, twist):
    status, row = row_of_abs(tmp_path, twist)
    assert (status, row["findings"][0]["kind"]) == (1, "value")


def test_short_cases_do_not_vouch_for_declined_longer_ones(tmp_path):
    twist = "if max(x.shape, default=0) >= 32: raise kernelproof.Unsupported('too long')"
    status, row = row_of_abs(tmp_path, twist)
    assert (status, row["status"]) == (3, "uncovered") and "too long" in row["message"]


@pytest.mark.parametrize(("seconds", "kinds"), [(1.5, []), (60, ["timeout"])])
def test_a_case_with_hundreds_of_outputs_gets_a_longer_deadline(tmp_path, seconds, kinds):
    body = f"""
        import time
        outputs = list(np.moveaxis(inputs["value"], attrs["axis"], 0).copy())
        if len(outputs) == 259 and outputs[0].size >= 259:
            time.sleep({seconds})
        return [np.array(y) for y in outputs]
    """
    backend = write_backend(tmp_path, body, ops=["Unpack"])
    words = "--suite=ops", "--op=Unpack", "--dtype=float32", "--timeout=1"
    row = kernelproof(tmp_path, "run", "--backend", backend, *words).row("Unpack")
    assert [finding["kind"] for finding in row["findings"]] == kinds
