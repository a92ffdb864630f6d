"""Sets the suites up for this repository: TensorFlow.js, its baseline, and strictness in CI."""

import os
from pathlib import Path

import pytest

from kernelproof.backends.catalog import BUILT_IN
from kernelproof.backends.tfjs.install import DEFAULT_VERSION

ROOT = Path(__file__).parent
TFJS = ROOT / ".tfjs" / DEFAULT_VERSION  # where `make` installs it


def pytest_configure(config: pytest.Config) -> None:
    options = config.option
    options.kp_baseline = options.kp_baseline or str(ROOT / "baseline.toml")
    if TFJS.exists():
        options.kp_tfjs = options.kp_tfjs or str(TFJS)
    if os.environ.get("CI"):
        options.kp_require = [name for name, entry in BUILT_IN.items() if entry.by_default]
