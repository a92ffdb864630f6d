"""The kernels on other compilers than the usual two: Khronos's validator, and rusticl."""

import json
import subprocess
from itertools import product

from helpers import kernelproof

from kernelproof.backends.device.dialect import kernels
from kernelproof.backends.opengl.driver import VERTEX_SOURCE, fragment_source


def validated(folder, shaders):
    for name, source in shaders.items():
        (folder / name).write_text(source)
    command = ["glslangValidator", *shaders]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return [line for line in done.stdout.splitlines() if line not in shaders] or done.returncode


def test_every_shader_is_valid_at_the_version_that_it_declares(tmp_path):
    shaders = {
        f"{kernel.name}-{scalar}.frag": fragment_source(kernel, scalar)
        for kernel, scalar in product(kernels().values(), ("float", "int"))
    }
    assert len(shaders) > 200 and not validated(tmp_path, shaders | {"all.vert": VERTEX_SOURCE})
    continued = shaders["Add-float.frag"].replace("#define fabs", "#define \\\n fabs")
    assert "line continuation" in validated(tmp_path, {"continued.frag": continued})[0]


def test_every_op_passes_on_rusticl(tmp_path, monkeypatch):
    monkeypatch.setenv("RUSTICL_ENABLE", "llvmpipe")
    both = ("--backend=opencl:device=0", "--backend=opencl:device=1")
    listed = json.loads(kernelproof(tmp_path, "backends", "--json", *both).stdout)
    (name,) = (name for name, info in listed.items() if info["details"]["platform"] == "rusticl")
    ran = kernelproof(tmp_path, "run", f"--backend={name}", "--suite=ops", "--examples=30")
    rows = json.loads((tmp_path / "kernelproof-report/results.json").read_text())["results"]
    assert ran.status == 0 and sum(row["status"] == "pass" for row in rows) == listed[name]["ops"]
