"""Projects with mixed or old releases of the real TensorFlow.js, installed on first use."""

import subprocess

from helpers import ROOT, installing

CORE, CPU, UNION = "@tensorflow/tfjs-core", "@tensorflow/tfjs-backend-cpu", "@tensorflow/tfjs"


def project(name, *packages):
    folder = ROOT / ".tfjs" / name
    with installing(folder) as needed:
        if needed:
            folder.mkdir(exist_ok=True)
            (folder / "package.json").write_text("{}")
            flags = ["--save-exact", "--ignore-scripts", "--legacy-peer-deps", "--no-audit"]
            subprocess.run(["npm", "install", *flags, *packages], cwd=folder, check=True)
    return folder


def two_cpu_backends():
    return project("two-cpus", f"{CORE}@3.0.0", f"{CPU}@3.0.0", f"cpu-old@npm:{CPU}@2.3.0")


def two_unions():
    return project("two-unions", f"{UNION}@3.20.0", f"tfjs-old@npm:{UNION}@2.3.0")


def first_release():
    return project("union-1.7.0", f"{UNION}@1.7.0", f"{UNION}-backend-wasm@1.7.0")
