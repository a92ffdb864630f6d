"""Device memory on the real OpenCL and OpenGL backends: references, counts and failures."""

from itertools import count

import numpy as np
import pytest

from kernelproof.backends.device.driver import DeviceError
from kernelproof.backends.opencl.backend import OpenCL
from kernelproof.backends.opengl.backend import OpenGL
from kernelproof.core.errors import InputChanged, Unsupported
from kernelproof.core.tensors import identical

X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(params=[OpenCL, OpenGL], ids=["opencl", "opengl"])
def backend(request):
    backend = request.param()
    yield backend
    backend.close()


def test_every_dtype_survives_a_round_trip_bit_for_bit(backend):
    for array in (
        np.array([np.nan, -0.0, np.inf, 1e-40], np.float32),
        np.array([-(2**31), 2**24 + 1], np.int32),
        np.array([[True], [False]]),
        np.zeros((2, 0), np.float32),
        np.array(3, np.int32),
        X.T,
    ):
        assert identical(backend.download(backend.upload(array)), array)


@pytest.mark.parametrize("dtype", [object, np.complex64, np.int64])
def test_other_dtypes_are_declined_and_leak_nothing(backend, dtype):
    with pytest.raises(Unsupported, match="float32, int32 and bool"):
        backend.run("Add", {"a": X, "b": X.astype(dtype)}, {})
    assert backend.live_buffers() == 0


def test_an_alias_outlives_its_source(backend):
    source = backend.upload(X)
    (same,) = backend.execute("Identity", {"x": source}, {})
    (flat,) = backend.execute("Reshape", {"x": source}, {"shape": [-1]})
    assert backend.live_buffers() == 1
    backend.retain(flat)
    for tensor in (source, same, flat):
        backend.release(tensor)
    assert (flat.shape, flat.dtype) == ((6,), "float32")
    assert identical(backend.download(flat), X.ravel())
    backend.release(flat)
    assert backend.live_buffers() == 0
    for use in (backend.download, backend.retain, backend.release):
        with pytest.raises(ValueError, match="has been released"):
            use(flat)
    with pytest.raises(ValueError, match="has been released"):
        backend.execute("Neg", {"x": flat}, {})


def test_statistics_count_buffers_and_a_new_shape_compiles_nothing(backend):
    backend.run("Add", {"a": X, "b": X}, {})
    backend.run("Add", {"a": np.ones((5, 1, 100), np.float32), "b": X[:, :1]}, {})
    statistics = backend.statistics()
    assert statistics.programs_compiled == 1
    assert (statistics.live_buffers, statistics.live_bytes) == (0, 0)
    assert (statistics.peak_buffers, statistics.peak_bytes) == (3, 4 * (500 + 2 + 1000))
    assert statistics.largest_buffer_bytes == 4000
    assert statistics.largest_texture_side == {"opencl": None, "opengl": 33}[backend.name]


def test_a_kernel_that_overwrites_an_input_is_caught(backend, monkeypatch):
    launch = backend.driver.launch

    def overwriting(program, output, size, inputs, parameters):
        launch(program, output, size, inputs, parameters)
        launch(program, inputs[1], size, [output, output], parameters)

    monkeypatch.setattr(backend.driver, "launch", overwriting)
    with pytest.raises(InputChanged, match=r"^b$"):
        backend.run("Add", {"a": X, "b": X}, {})
    assert backend.live_buffers() == 0


@pytest.mark.parametrize("call", ["allocate", "compile", "launch", "read"])
def test_a_failure_at_any_point_of_an_op_leaks_nothing(backend, call, monkeypatch):
    real = getattr(backend.driver, call)
    for failures in count():
        # Programs are kept, so there each attempt gets one compile further before it fails.
        left = iter(range(min(failures, 1) if call == "compile" else failures))

        def failing(*arguments, left=left):
            if next(left, None) is None:
                raise DeviceError("no more")
            return real(*arguments)

        monkeypatch.setattr(backend.driver, call, failing)
        try:
            (result,) = backend.run("Softmax", {"logits": X}, {"dim": -1})
            break
        except DeviceError:
            assert backend.live_buffers() == 0
    assert failures >= 1
    np.testing.assert_allclose(result, np.exp(X) / np.exp(X).sum(1, keepdims=True), rtol=1e-5)
