"""What `kernelproof page` writes, and what it refuses."""

import json

import pytest
from helpers import tfjs
from hosting import write_page
from runs import write_page_files
from tfjs_projects import CORE, CPU, UNION

from kernelproof.core.errors import UsageError
from kernelproof.reports.ledger import LEDGER, digest


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != LEDGER)
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def refusal(capsys, status, *arguments):
    assert write_page(*arguments) == status
    (line,) = capsys.readouterr().err.splitlines()
    return line


def linked_project(folder, releases):
    (folder / "node_modules" / "@tensorflow").mkdir(parents=True)
    for name, version in releases.items():
        (folder / "node_modules" / name).symlink_to(tfjs(version) / "node_modules" / name)
    return folder


def test_a_second_page_replaces_only_the_first(tmp_path, model):
    out, fresh, mine = tmp_path / "out", tmp_path / "fresh", {"data/mine.bin": b"1", "CNAME": b"2"}
    (out / "data").mkdir(parents=True)
    for name, content in mine.items():
        (out / name).write_bytes(content)
    assert write_page("built-in:detector", out, tfjs("3.20.0")) == 0
    assert write_page(model, out, tfjs()) == write_page(model, fresh, tfjs()) == 0
    assert contents(out) == contents(fresh) | mine
    assert not (out / "tfjs-3.20.0").exists()
    assert not any(str(model.parent).encode() in content for content in contents(fresh).values())


@pytest.mark.parametrize("name", ["index.html", "kernelproof.json", "data", LEDGER])
def test_a_file_in_the_way_stops_it(tmp_path, model, capsys, name):
    (tmp_path / name).write_text("mine")
    assert name in refusal(capsys, 2, model, tmp_path, tfjs())
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_a_file_that_was_edited_or_was_there_first_is_the_users(tmp_path):
    (tmp_path / "same").write_bytes(b"1")
    write_page_files(tmp_path, {"same": b"1", "edited": b"2", "stale": b"3"})
    (tmp_path / "edited").write_bytes(b"mine")
    with pytest.raises(UsageError, match="edited"):
        write_page_files(tmp_path, {"edited": b"2"})
    write_page_files(tmp_path, {"new": b"4"})
    assert contents(tmp_path) == {"same": b"1", "edited": b"mine", "new": b"4"}


def test_neither_the_ledger_nor_a_link_leads_outside(tmp_path):
    (kept := tmp_path / "kept").write_bytes(b"1")
    write_page_files(out := tmp_path / "out", {})
    (out / "link").symlink_to(tmp_path)
    (key,) = json.loads((out / LEDGER).read_text())
    listed = dict.fromkeys(("../kept", str(kept), "link/kept"), (digest(b"1"),))
    (out / LEDGER).write_text(json.dumps({key: listed}))
    write_page_files(out, {})
    with pytest.raises(UsageError, match="link"):
        write_page_files(out, {"link/kept": b"2"})
    assert kept.read_bytes() == b"1"


def test_what_it_cannot_build_gets_one_line(tmp_path, model, onnx_model, capsys):
    out, converter = tmp_path / "out", f"{UNION}-converter"
    assert "has no onnxruntime-web" in refusal(capsys, 3, onnx_model, out, tfjs())
    assert "has no TensorFlow.js" in refusal(capsys, 3, model, out, tmp_path)
    assert "doesn't fit" in refusal(capsys, 2, model, out, tfjs(), "--shape", "3,3")
    bare = linked_project(tmp_path / "bare", {CORE: "4.22.0", CPU: "4.22.0"})
    assert f"npm install {converter}@4.22.0" in refusal(capsys, 3, model, out, bare)
    mixed = linked_project(tmp_path / "mixed", {CORE: "4.22.0", CPU: "3.20.0", converter: "4.22.0"})
    assert "3.20.0 and 4.22.0 are mixed" in refusal(capsys, 2, model, out, mixed)
    assert not out.exists()
