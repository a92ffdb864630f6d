"""Tensors on their way between two processes."""

import os
import threading
from multiprocessing import Pipe

import numpy as np
import pytest

from kernelproof.core import DTYPES, identical
from kernelproof.harness.workers.messages import receive, send


def forms(rows):
    x = np.arange(rows * 6).reshape(rows, 6) % 1009
    dtypes = ("bool", "float16", "complex64", "bfloat16", "int4", "string")
    return [x, x.T, x[::2], x[:0], np.array(3), *(x.astype(DTYPES[d].numpy) for d in dtypes)]


@pytest.mark.parametrize("rows", [2, 50_000])
def test_tensors_of_any_dtype_and_layout_arrive_whole_and_writable(rows):
    ours, theirs = Pipe()
    messages = [forms(rows), forms(3)]
    sender = threading.Thread(target=lambda: [send(ours, each) for each in messages])
    sender.start()
    for sent in messages:
        for before, after in zip(sent, receive(theirs), strict=True):
            assert identical(before, after) and after.flags.writeable
    sender.join()


def test_a_message_that_ends_within_a_tensor_is_an_error():
    (ours, middle), (again, theirs) = Pipe(), Pipe()
    send(ours, np.ones(5000))
    os.write(again.fileno(), os.read(middle.fileno(), 20_000))
    again.close()
    with pytest.raises(EOFError):
        receive(theirs)
