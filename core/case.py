"""A case is one call of one op. A case file stores it, with what was expected and seen."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from .errors import UsageError
from .formats.files import read_json
from .tensors import Array, number_to_json, tensor_from_json, tensor_to_json

MAX_CASE_BYTES = 128 * 2**20


@dataclass(frozen=True, eq=False)
class Case:
    op: str
    inputs: Mapping[str, Array]
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def size(self) -> int:
        """How many elements its inputs hold."""
        return sum(array.size for array in self.inputs.values())

    def with_inputs(self, changed: Mapping[str, Array]) -> Self:
        return replace(self, inputs={**self.inputs, **changed})

    def with_attrs(self, changed: Mapping[str, Any]) -> Self:
        return replace(self, attrs={**self.attrs, **changed})

    def to_json(self) -> dict[str, Any]:
        return {
            "op": self.op,
            "inputs": {name: tensor_to_json(array) for name, array in self.inputs.items()},
            "attrs": {name: _attr_to_json(value) for name, value in self.attrs.items()},
        }

    @classmethod
    def from_json(cls, data: Any, prefix: str = "") -> Self:
        if not isinstance(data, dict):
            where = f"{prefix.rstrip('.')}: " if prefix else ""
            raise UsageError(f'{where}must be an object with "op", "inputs" and "attrs"')
        if not isinstance(data.get("op"), str):
            raise UsageError(f'{prefix}op: must be the name of an op, such as "Add"')
        if not isinstance(inputs := data.get("inputs"), dict):
            raise UsageError(f"{prefix}inputs: must be an object of tensors by name")
        if not isinstance(attrs := data.get("attrs", {}), dict):
            raise UsageError(f"{prefix}attrs: must be an object of values by name")
        tensors = {
            name: tensor_from_json(tensor, f"{prefix}inputs.{name}")
            for name, tensor in inputs.items()
        }
        return cls(data["op"], tensors, attrs)

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.to_json(), sort_keys=True).encode()).hexdigest()


def _attr_to_json(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_attr_to_json(item) for item in value]
    return number_to_json(value) if isinstance(value, float) else value


@dataclass(frozen=True, eq=False)
class CaseFile:
    case: Case
    expected: tuple[Array, ...] | None = None
    got: tuple[Array, ...] | None = None
    before: tuple[Case, ...] = ()  # earlier calls that the fault needs

    def to_json(self) -> dict[str, Any]:
        data = self.case.to_json()
        for key, tensors in (("expected", self.expected), ("got", self.got)):
            if tensors is not None:
                data[key] = [tensor_to_json(tensor) for tensor in tensors]
        if self.before:
            data["before"] = [case.to_json() for case in self.before]
        return data

    @classmethod
    def from_json(cls, data: Any) -> Self:
        case = Case.from_json(data)
        if not isinstance(earlier := data.get("before", []), list):
            raise UsageError("before: must be a list of cases")
        before = tuple(Case.from_json(item, f"before[{i}].") for i, item in enumerate(earlier))
        try:
            got = _tensors(data, "got")
        except UsageError:
            got = None  # only a record, and a wrong answer may have a dtype that no op has
        return cls(case, _tensors(data, "expected"), got, before)

    @classmethod
    def read(cls, path: Path) -> Self:
        data = read_json(path, MAX_CASE_BYTES)
        try:
            return cls.from_json(data)
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from None


def _tensors(data: dict[str, Any], key: str) -> tuple[Array, ...] | None:
    if (tensors := data.get(key)) is None:
        return None
    if not isinstance(tensors, list):
        raise UsageError(f"{key}: must be a list of tensors")
    return tuple(tensor_from_json(tensor, f"{key}[{i}]") for i, tensor in enumerate(tensors))
