"""A case is one call of an op, or one run of a graph. A case file adds what came of it."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np

from .errors import UsageError, naming
from .formats.files import file_name, read_json
from .formats.records import attrs_to_json, read_record, read_value
from .graph import CaseGraph
from .tensors import Array, StoredArray, tensor_to_json

MAX_CASE_BYTES = 128 * 2**20


@dataclass(frozen=True, eq=False)
class Case:
    op: str  # of a graph, the idiom that it grew from
    inputs: Mapping[str, StoredArray]
    attrs: Mapping[str, Any] = field(default_factory=dict)
    setup: frozenset[str] = frozenset()  # how the backend is to run it, such as "constant-weights"
    graph: Annotated[CaseGraph | None, CaseGraph.from_json] = None

    @cached_property
    def size(self) -> int:
        """The number of elements in its inputs, with a graph's constants and nodes."""
        return sum(x.size for x in self.inputs.values()) + (self.graph.size if self.graph else 0)

    def with_inputs(self, changed: Mapping[str, Array]) -> Self:
        return type(self)(self.op, {**self.inputs, **changed}, self.attrs, self.setup, self.graph)

    def with_attrs(self, changed: Mapping[str, Any]) -> Self:
        return type(self)(self.op, self.inputs, {**self.attrs, **changed}, self.setup, self.graph)

    def with_setup(self, setup: frozenset[str]) -> Self:
        return type(self)(self.op, self.inputs, self.attrs, setup, self.graph)

    def to_json(self) -> dict[str, Any]:
        data = {
            "op": self.op,
            "inputs": {name: tensor_to_json(array) for name, array in self.inputs.items()},
            "attrs": attrs_to_json(self.attrs),
        } | ({"setup": sorted(self.setup)} if self.setup else {})
        return data | {"graph": self.graph.to_json()} if self.graph else data

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()

    @property
    def file_stem(self) -> str:
        return f"{file_name(self.op)}-{self.digest()[:8]}"


def _evidence(data: Any, path: str) -> Any:
    """Read a case file's stored outputs, leniently: a wrong answer may have any dtype."""
    with suppress(UsageError):
        return read_value(tuple[StoredArray, ...], data, path)


@dataclass(frozen=True, eq=False)
class CaseFile:
    case: Case
    expected: tuple[StoredArray, ...] | None = None
    got: Annotated[tuple[Array, ...] | None, _evidence] = None
    before: tuple[Case, ...] = ()  # earlier calls that the fault needs
    # For each output, how far from `expected` the judge let each element lie; infinite where any
    # value will do. A scalar holds for every element.
    allowed: Annotated[tuple[Array, ...] | None, _evidence] = None

    def allowed_errors(self) -> list[Array]:
        """Return `allowed` in the outputs' shapes; nothing if it is absent or doesn't fit them."""
        try:
            pairs = zip(self.allowed or (), self.expected or (), strict=True)
            return [np.broadcast_to(error.astype(float), want.shape) for error, want in pairs]
        except ValueError:
            return []

    def to_json(self) -> dict[str, Any]:
        data = self.case.to_json()
        for key in ("expected", "allowed", "got"):
            if (tensors := getattr(self, key)) is not None:
                data[key] = [tensor_to_json(tensor) for tensor in tensors]
        if self.before:
            data["before"] = [case.to_json() for case in self.before]
        return data

    @classmethod
    def from_json(cls, data: Any, path: str = "") -> Self:
        case = read_record(Case, data, path)
        return read_record(cls, data | {"case": None}, path, case=case)

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_json(path, MAX_CASE_BYTES)
        with naming(path):
            return cls.from_json(data)
