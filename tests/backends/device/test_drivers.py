"""Starting the OpenCL and OpenGL backends, and real failures of their APIs."""

import sys

import numpy as np
import pytest

from kernelproof.backends.device.dialect import Kernel
from kernelproof.backends.device.driver import DeviceError
from kernelproof.backends.opencl import pocl
from kernelproof.backends.opencl.backend import OpenCL
from kernelproof.backends.opengl import egl
from kernelproof.backends.opengl.backend import OpenGL
from kernelproof.backends.opengl.driver import texture_size
from kernelproof.core.errors import Unavailable, UsageError

X = np.arange(6, dtype=np.float32)


def works(backend):
    return backend.run("Add", {"a": X, "b": X}, {})[0].tolist() == (2 * X).tolist()


@pytest.mark.parametrize(
    ("backend", "options", "message"),
    [
        (OpenCL, {"device": "gpu"}, "is a number"),
        (OpenCL, {"device": "-1"}, "is a number"),
        (OpenCL, {"device": "99"}, r"no device 99; choose from 0 \("),
        (OpenCL, {"devise": "0"}, "nearest: device"),
        (OpenGL, {"device": "99"}, r"no device 99; choose from 0 \("),
        (OpenGL, {"device": "gpu"}, "is a number"),
    ],
)
def test_a_bad_option_is_a_usage_error(backend, options, message):
    with pytest.raises(UsageError, match=message):
        backend(**options)


def test_devices_report_their_limits():
    opencl, opengl = OpenCL(device="0").device(), OpenGL().device()
    assert 0 < opencl.details["max_buffer_bytes"] <= opencl.details["memory_bytes"]
    assert opengl.details["max_texture_size"] >= 1024  # OpenGL 3.3's minimum
    assert opengl.software or "llvmpipe" not in opengl.name


@pytest.mark.parametrize(("backend", "module"), [(OpenCL, "pyopencl"), (OpenGL, "moderngl")])
def test_a_missing_library_gives_its_install_command(backend, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(Unavailable, match=f"pip install '?{module}"):
        backend()


def test_a_missing_linker_or_libgcc_gives_the_install_command(tmp_path, monkeypatch):
    pocl.require_linker()
    with pytest.raises(Unavailable, match=r"libgcc.*apt-get install"):
        pocl.require_linker(root=tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Unavailable, match=r"`ld`.*apt-get install binutils"):
        pocl.require_linker()


@pytest.mark.parametrize("backend", [OpenCL, OpenGL])
def test_a_kernel_that_does_not_compile_is_named(backend):
    backend = backend()
    with pytest.raises(DeviceError, match=r"could not compile.* absent"):
        backend.driver.compile(Kernel("absent", "binary", "float", ()), "float")
    assert works(backend)


def test_a_buffer_past_the_limit_is_refused():
    backend = OpenCL()
    with pytest.raises(DeviceError, match="allocate a buffer"):
        backend.driver.allocate(backend.device().details["max_buffer_bytes"], "float")
    assert works(backend)


def test_an_oversized_texture_is_refused_even_if_the_limit_is_overstated(monkeypatch):
    backend = OpenGL()
    limit = backend.driver.max_texture_size
    with pytest.raises(DeviceError, match=f"the limit is {limit} a side"):
        backend.driver.allocate(limit**2 + 1, "float")
    monkeypatch.setattr(backend.driver, "max_texture_size", 2 * limit)
    with pytest.raises(DeviceError, match="GL_INVALID_VALUE"):
        backend.driver.allocate(limit**2 + 1, "float")
    assert works(backend)


@pytest.mark.parametrize("limit", [8, 100, 16384])
def test_a_texture_has_room_and_a_width_that_is_a_power_of_two(limit):
    for count in (1, 2, 3, 17, 63, 64):
        width, height = texture_size(count, limit)
        assert width * height >= count
        assert width.bit_count() == 1
        assert max(width, height) <= limit


def test_two_opengl_backends_keep_their_own_contexts():
    first, second = OpenGL(), OpenGL()
    kept = first.upload(X)
    assert works(second)
    second.close()
    assert first.download(kept).tolist() == X.tolist()
    assert works(first)


def test_a_gpu_reset_is_an_error_and_the_next_call_has_a_new_context(monkeypatch):
    statuses, real = [], egl._function

    def function(name):
        is_status = name == "glGetGraphicsResetStatusARB" and statuses
        return statuses.pop if is_status else real(name)

    monkeypatch.setattr(egl, "_function", function)
    backend = OpenGL(device="0")
    assert works(backend)
    statuses.append(0x8253)  # GL_GUILTY_CONTEXT_RESET
    with pytest.raises(DeviceError, match="GPU reset"):
        works(backend)
    assert works(backend)
