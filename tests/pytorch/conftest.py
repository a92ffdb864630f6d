import os

os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported

import pytest
import torch

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _own_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
