import pytest

from kernelproof.core.errors import UsageError
from kernelproof.core.settings.file import configured


@pytest.fixture
def project(tmp_path, monkeypatch):
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")

    def write(text):
        file = tmp_path / "pyproject.toml"
        file.write_text(f"[tool.kernelproof]\n{text}\n", "utf-8-sig", newline="\r\n")

    return write


def test_paths_are_relative_to_the_file_and_flags_override_it(project):
    project(
        'backend = ["opencl:device=1", "src/café.py:Mine"]\nbaseline = "known.toml"\n'
        'cases = "/saved"\nseed = 7\nwarmup-budget = 500\nop = ["Add"]'
    )
    settings = configured({"kp_seed": 0, "kp_ops": ["Mul"], "kp_baseline": None}, "kp_")
    assert settings.backends == ("opencl:device=1", "café.py:Mine")
    assert (settings.baseline, settings.cases) == ("../known.toml", ("/saved",))
    assert (settings.seed, settings.ops, settings.warmup_budget) == (0, ("Mul",), 500)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("exampels = 3", "unknown key 'exampels'; nearest: examples"),
        ('examples = "many"', "examples: must be a number"),
        ("examples = 0", "examples: must be a whole number above zero"),
        ("seed = 1.5", "seed: must be a whole number"),
        ("timeout = true", "timeout: must be a number"),
        ("op = [1]", "op: must be a string"),
        ('shard = "3/2"', "shard: must be I/N"),
        ("seed =", "not valid TOML"),
    ],
)
def test_bad_settings_name_the_file_and_the_key(project, line, cause):
    project(line)
    with pytest.raises(UsageError, match=f"pyproject.toml: .*{cause}"):
        configured({})
