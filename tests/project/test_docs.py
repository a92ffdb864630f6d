"""The manual is true: its tutorial runs, and its commands, examples, paths and links work."""

import json
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from generate import DOCS, PAGES
from helpers import ROOT, kernelproof

import kernelproof as package
from kernelproof.cli.main import _parser
from kernelproof.core.baseline.baseline import Baseline
from kernelproof.core.errors import UsageError
from kernelproof.core.results import Run
from kernelproof.core.settings.file import project_settings

MANUAL = sorted([*ROOT.glob("*.md"), *DOCS.glob("*.md")])
each_page = pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    return [text for language, text in found if language in languages]


def block(name, language, containing):
    return next(text for text in blocks(DOCS / name, language) if containing in text)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def shell(command, folder):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(
        ["bash", "-c", command],
        cwd=folder,
        env=os.environ | {"PATH": path, "CI": "", "COLUMNS": "200"},
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


@pytest.mark.parametrize("name", PAGES)
def test_a_generated_page_is_current(name):
    assert (DOCS / name).read_text(encoding="utf-8") == PAGES[name](), "run `make docs`"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_links_lead_to_files_and_headings(page):
    text, broken = re.sub(r"`[^`\n]*`", "", prose(page)), []
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


@each_page
def test_the_paths_of_the_repository_exist(page):
    tops = "src|api|cli|core|harness|backends|reference|reports|suites|tests|benchmarks|examples"
    paths = re.findall(rf"`((?:{tops})/[\w./*-]*)`", prose(page))
    assert [path for path in paths if not any(ROOT.glob(path))] == []


def parse(command):
    words = shlex.split(command, comments=True)[1:]
    _parser(words[0]).parse_args(words)


@each_page
def test_each_command_is_one_that_the_program_takes(page):
    lines = "".join(blocks(page, "sh", "console"))
    commands = re.findall(r"^(?:\$ |oclgrind [-\w ]*?)?(kernelproof .*)", lines, re.MULTILINE)
    for command in commands + re.findall(r"`(kernelproof \w+ [^`]*--[^`]*)`", prose(page)):
        parse(command)


def test_the_check_of_commands_sees_a_wrong_flag():
    with pytest.raises(UsageError):
        parse("kernelproof run --base-line baselines")


@each_page
def test_python_examples_compile_and_use_public_names(page):
    for code in blocks(page, "python"):
        if not code.startswith(("check(model", "check_kernel(kernel")):  # lists of signatures
            compile(code, page.name, "exec")
        names = set(re.findall(r"\bkernelproof\.(\w+)", code)) - {"authoring", "torch"}
        assert names <= set(package.__all__)


@each_page
def test_baselines_and_settings_open(page, tmp_path):
    for text in blocks(page, "toml"):
        (file := tmp_path / "pyproject.toml").write_text(text)
        if "tool" in tomllib.loads(text):
            assert project_settings(tmp_path)
        elif "[[known]]" in text:
            file.write_text(text if "format" in text else f"format = 3\n{text}")
            assert Baseline.read(file).known


def test_the_examples_of_results_and_a_case_file_open(tmp_path):
    (tmp_path / "results.json").write_text(block("formats.md", "json", '"results"'))
    assert Run.read(tmp_path / "results.json").results[0].subject == "Cast"
    (tmp_path / "case.json").write_text(case := block("formats.md", "json", '"inputs"'))
    assert json.loads(case)["op"] == "Cast"
    assert kernelproof(tmp_path, "replay", "case.json", "--backend=opencl").status == 0


def test_the_example_backend_and_ops_run(tmp_path):
    ops = block("python.md", "python", "acme.Swish") + block("kernels.md", "python", "acme.RmsNorm")
    (tmp_path / "conftest.py").write_text(f"import numpy as np\n{ops}")
    (tmp_path / "mine.py").write_text(block("backends.md", "python", "class Mine"))
    selected = ("--op=Add", "--op=acme.Swish", "--op=acme.RmsNorm", "--suite=ops")
    ran = kernelproof(tmp_path, "run", "--backend=mine.py:Mine", *selected)
    assert ran.row("Add")["status"] == "pass"


@pytest.mark.parametrize(("root", "status"), [("+ 1e-6)", 0), (") + 1e-6", 1)])
def test_the_example_of_a_kernels_test_runs(tmp_path, root, status):
    kernel = (
        f"my_rms_norm = lambda x, weight: x / (np.sqrt((x * x).mean(-1)[:, None] {root}) * weight"
    )
    test = block("kernels.md", "python", "def test_my_kernel")
    (tmp_path / "test_mine.py").write_text(f"{test}\n{kernel}\n")
    assert shell("pytest -q test_mine.py", tmp_path).returncode == status


def shows(printed, shown):
    """Whether the output is what the manual shows, where "…" stands for anything."""
    pattern = ".*?".join(map(re.escape, shown.replace("…\n", "…").split("…")))
    return re.fullmatch(pattern, re.sub(r" +\n", "\n", printed), re.DOTALL)


def test_the_comparison_of_output_sees_a_difference():
    assert shows("a\nb\nc 12 d\n", "a\n…\nc … d\n")
    assert not shows("a\nb\nc 12 e\n", "a\n…\nc … d\n") and not shows("a\nb\n", "a\n")


PARTS = (DOCS / "tutorial.md").read_text("utf-8").split("\n## ")[1:]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.partition("\n")[0])
def test_the_tutorial_prints_what_it_shows(part, tmp_path):
    steps = re.findall(r"(?:as `([\w.]+)`:\n\n)?```(\w+)\n(.*?)```", part, re.DOTALL)
    assert [language for _, language, _ in steps].count("console") > 1
    for name, language, text in steps:
        if language == "python":
            (file := tmp_path / name).write_text(text)
        elif language == "diff":
            old, new = (line[1:] + "\n" for line in text.splitlines())
            file.write_text(file.read_text().replace(old, new))
        else:
            script = "\n".join(re.findall(r"^\$ (.*)", text, re.MULTILINE))
            printed = shell(script, tmp_path).stdout
            assert shows(printed, re.sub(r"^\$ .*\n", "", text, flags=re.MULTILINE)), printed
