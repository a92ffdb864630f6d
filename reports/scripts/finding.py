"""What every writer of a standalone script starts from."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...backends.catalog import BackendSpec
from ...core import Array, Case, tensor_to_json, to_bytes
from ...core.errors import Unsupported, UsageError
from ...core.results import BackendInfo, Finding
from ...reference.family import family_of, resolved
from ...reference.graphs.evaluation import evaluate
from ...reference.registry import get_op
from ..templating import render


@dataclass(frozen=True)
class Reproduction:
    finding: Finding
    spec: BackendSpec
    info: BackendInfo
    settings: Mapping[str, Any]  # of the run
    heading: Sequence[str]  # lines for the script's first comment
    calls: Sequence[Case]  # the last one fails, and any before it prepare the fault
    outputs: Sequence[tuple[Array, Array]]  # each with the error allowed in its elements

    def render(self, template: str, **values: Any) -> str:
        return render(template, **vars(self) | {"allowed": _allowed} | values)

    def render_javascript(self, template: str, project: str, **values: Any) -> str:
        """Fill a template whose runtime lies in the folder that the setting `project` names."""
        heading = [line.replace("<", "&lt;") for line in self.heading]
        folders = [
            os.path.abspath(str(folder)) for folder in [self.settings.get(project)] if folder
        ]
        return self.render(template, heading=heading, folders=folders, js=js, **values)


def model_file(
    case: Case, info: BackendInfo, outputs: Sequence[Array] = ()
) -> tuple[str, bytes] | None:
    """Return the suffix and contents of a case's file; None if it can't be written here."""
    if not (files := family_of(case.op).model_format):
        return None
    try:
        if files.write_call and outputs and not case.graph:
            return files.suffix, resolved(files.write_call)(get_op(case.op).complete(case), outputs)
        if not files.write or not case.graph:
            return None
        write = resolved(files.write)
        return files.suffix, write(evaluate(case).graph, setup=case.setup, details=info.details)
    except (ImportError, UsageError, Unsupported):  # it is installed only where the backend ran
        return None


def js(value: Any) -> str:
    """Return `value` as JavaScript, with no `<` that could end a script element."""
    return json.dumps(value).replace("<", "\\u003c")


def elements(array: Array) -> list[Any]:
    """Return the elements of a tensor as numbers or text, in one flat list."""
    if array.dtype == object:
        return [to_bytes(text).decode(errors="replace") for text in array.flat]
    values = tensor_to_json(array.astype(np.uint8) if array.dtype == bool else array)["values"]
    return [float(value) if isinstance(value, str) else value for value in values]


def _allowed(allowed: Array) -> Any:
    """Return one number if it is the same for every element, or else a list."""
    narrow = allowed.astype(np.float32)  # which prints shorter
    numbers = elements(narrow if (narrow == allowed).all() else allowed)
    return numbers if len(set(numbers)) > 1 else max(numbers, default=0)
