from importlib.util import find_spec

import pytest


def pytest_generate_tests(metafunc):
    """Take the backends of this environment. ExecuTorch needs an older PyTorch than the others."""
    if "backend" in metafunc.fixturenames:
        has_executorch = find_spec("executorch")
        names = (
            ["executorch", "executorch-xnnpack"] if has_executorch else ["inductor", "torch-onnx"]
        )
        metafunc.parametrize("backend", names)


@pytest.fixture
def only_on(request):
    def require(name):
        if bool(find_spec("executorch")) != name.startswith("executorch"):
            pytest.skip(f"{name} is in the other environment")

    return require
