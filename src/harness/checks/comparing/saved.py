"""Outputs that another framework saved, in place of the original model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ....core import Array, dtype_of
from ....core.errors import UsageError
from ....core.text import first_few, plural
from ....models.input_files import Given, by_sample, files_in, read_arrays
from ....models.model import Model
from ....reference.registry import model_formats

_SUFFIXES = (".npz", ".npy")


def is_saved(location: str) -> bool:
    """Say whether a path is a file of arrays, or a folder of them with no model."""
    if not (path := Path(location)).is_dir():
        return path.suffix.lower() in _SUFFIXES
    tests = {each.suffix: each.is_model for each in model_formats()}
    files = files_in(path, (*_SUFFIXES, *tests))
    has_model = any((test := tests.get(file.suffix.lower())) and test(file) for file in files)
    return not has_model and any(file.suffix.lower() in _SUFFIXES for file in files)


class SavedOutputs:
    """One file for each sample. It may hold the inputs too, under the model's names for them."""

    def __init__(self, location: str, model: Model, given: Mapping[str, Any]) -> None:
        self.label, self._model, path = location, model, Path(location)
        self._files = files_in(path, _SUFFIXES) if path.is_dir() else [path]
        self._inputs = {spec.name for spec in model.inputs}
        first = read_arrays(self._files[0])
        self.names = [name for name in first if name not in self._inputs]
        self._held = [name for name in first if name in self._inputs]
        if not self.names:
            raise UsageError(f"{self._files[0]}: holds only inputs; save the outputs there too")
        self.is_narrow = any(
            dtype_of(first[name]).is_float and first[name].itemsize < 4 for name in self.names
        )
        self.samples = self._with_inputs(by_sample(given))

    def _with_inputs(self, given: Sequence[Given]) -> list[Given]:
        if given[1:] and len(given) != len(self._files):
            raise UsageError(
                f"{self.label} has the outputs of {plural(len(self._files), 'sample')}, and "
                f"--input has {len(given)}; give as many of each"
            )
        return [
            Given(file.name, {**dict.fromkeys(self._held, file), **given[n % len(given)].inputs})
            for n, file in enumerate(self._files)
        ]

    def require_given(self, given: Mapping[str, Array]) -> None:
        """Refuse a sample with a default input, which can't be the one that gave the outputs."""
        if lacking := [spec.name for spec in self._model.inputs if spec.name not in given]:
            raise UsageError(
                f"{self.label}: saved outputs need the inputs that gave them; add "
                f"{first_few(lacking, 3)} with --input, or save them in the same file"
            )

    def outputs(self, index: int) -> dict[str, Array]:
        arrays = read_arrays(file := self._files[index])
        if lacking := [name for name in self.names if name not in arrays]:
            raise UsageError(f"{file}: lacks {first_few(lacking, 3)}; save every sample alike")
        return arrays
