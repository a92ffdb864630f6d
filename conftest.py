"""Sets the suites up for this repository: the npm runtimes, the baseline, and strictness in CI."""

import os
from pathlib import Path

import pytest

from kernelproof.backends.catalog import BUILT_IN
from kernelproof.backends.ortweb import install as ortweb
from kernelproof.backends.tfjs import install as tfjs

ROOT = Path(__file__).parent
TFJS = ROOT / ".tfjs" / tfjs.DEFAULT_VERSION  # where `make` installs them
ORTWEB = ROOT / ".ortweb" / ortweb.DEFAULT_VERSION


def pytest_configure(config: pytest.Config) -> None:
    options = config.option
    is_here = config.invocation_params.dir.is_relative_to(ROOT)  # or it is an editable install
    if is_here and BUILT_IN.keys() >= set(options.kp_backends or ()):
        options.kp_baseline = options.kp_baseline or str(ROOT / "baselines")
        # With none required, every backend that the baseline covers would have to be installed.
        options.kp_require = options.kp_require or ["opencl"]
    if TFJS.exists():
        options.kp_tfjs = options.kp_tfjs or str(TFJS)
    if ORTWEB.exists():
        options.kp_ortweb = options.kp_ortweb or str(ORTWEB)
    if os.environ.get("CI"):
        options.kp_require = [name for name, entry in BUILT_IN.items() if entry.by_default]
