"""`kernelproof gpu`: which backends it takes, its time limit, and its archive."""

import io
import json
import time
from dataclasses import replace
from zipfile import ZipFile

from helpers import kernelproof

from kernelproof.backends.catalog import Entry
from kernelproof.core.settings.options import Settings
from kernelproof.harness import gpus
from kernelproof.suites.engine import run_suites
from kernelproof.suites.trial import Subject, Trial

CARDS = """
import time
import kernelproof

class Cards(kernelproof.Backend):
    name = "cards"

    def __init__(self, device="0", pause="0", factor="1"):
        names = ["Card A", "Card A", "Card B", "llvmpipe"]
        if int(device) >= len(names):
            raise kernelproof.UsageError("no such device")
        self.card, self.pause, self.factor = names[int(device)], float(pause), int(factor)

    def device(self):
        return kernelproof.Device(self.card, software=self.card == "llvmpipe")

    def ops(self):
        return {"Abs", "Add", "Neg"}

    def run(self, op, inputs, attrs):
        if op == "Add":
            time.sleep(self.pause)
            return [inputs["a"] + inputs["b"]]
        return [abs(inputs["x"]) if op == "Abs" else -inputs["x"] * self.factor]
"""


def test_it_takes_each_model_of_gpu_once_and_no_software(tmp_path, monkeypatch):
    (tmp_path / "cards.py").write_text(CARDS)
    target, numbers = f"{tmp_path}/cards.py:Cards", tuple(f"device={n}" for n in range(6))
    entries = {
        "cards": Entry(target, on_gpu=numbers),
        "soft": Entry(target, on_gpu=numbers[3:]),
        "cpu": Entry(target),
    }
    for module in ("kernelproof.harness.gpus", "kernelproof.backends.catalog"):
        monkeypatch.setattr(f"{module}.catalog", lambda: entries)
    found, absent = gpus.find_gpu_backends(Settings())
    assert list(found) == ["cards:device=0", "cards:device=2"]
    assert {name: info.reason for name, info in absent.items()} == {
        "soft": "it has no GPU, only llvmpipe"
    }


def test_its_archive_has_the_whole_report_and_no_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "cards.py").write_text(CARDS)
    ran = kernelproof(
        tmp_path, "gpu", "--backend=cards.py:Cards:factor=2", "--backend=cards.py:Cards"
    )
    assert ran.status == 1 and ran.stdout.endswith("kernelproof-report/report.zip\n")
    with ZipFile(tmp_path / "kernelproof-report/report.zip") as archive:
        files = {name: archive.read(name) for name in archive.namelist()}
    rows = [row for row in json.loads(files["results.json"])["results"] if row["subject"] == "Neg"]
    failed = next(row for row in rows if row["status"] == "fail")
    assert len({row["backend"] for row in rows}) == 2
    assert {"index.html", failed["findings"][0]["case"]} <= files.keys()
    assert not any(bytes(tmp_path) in content for content in files.values())


def test_what_the_time_does_not_reach_is_no_pass_and_common_ops_come_first(tmp_path):
    (tmp_path / "cards.py").write_text(CARDS)
    late = Settings(backends=(f"{tmp_path}/cards.py:Cards",), ops=("Abs", "Add"), suites=("ops",))
    for deadline, statuses in ((1.0, {"inconclusive"}), (time.time() + 3600, {"pass"})):
        engine = run_suites(replace(late, deadline=deadline, examples=20), "0", io.StringIO())
        rows = engine.run(complete=True).results
        assert {row.status for row in rows} == statuses
        assert {row.out_of_time for row in rows} == {deadline == 1}
    add, rare = (Trial(None, "ops", Subject(name), None).urgency for name in ("Add", "Atanh"))
    assert add < rare
