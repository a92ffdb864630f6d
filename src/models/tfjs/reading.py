"""Reading a TensorFlow.js model.json and its weights."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ...core.errors import UsageError, naming
from ...core.formats.files import read_json
from ...core.text import one_line
from ..model import Model
from .graph import GraphModel
from .layers import LayersModel
from .weights import decode_weights, narrow_weights, read_shards

MAX_JSON_BYTES = 128 * 2**20
_LOADED = ("modelTopology", "signature", "userDefinedMetadata")


def read(path: Path) -> Model:
    document = read_json(path, MAX_JSON_BYTES)
    if not isinstance(document, dict) or not isinstance(document.get("modelTopology"), dict):
        raise UsageError(
            f'{path}: JSON, but not a TensorFlow.js model (it has no "modelTopology"); '
            "give the model.json that tensorflowjs_converter wrote"
        )
    with _well_formed(str(path)):
        specs, data = read_shards(path, document.get("weightsManifest") or [])
    return assemble(str(path), document, specs, data)


def assemble(label: str, document: dict[str, Any], specs: list[Any], data: bytes) -> Model:
    """Build a model from its JSON. `specs` describe the weights that lie end to end in `data`."""
    artifacts = {key: document[key] for key in _LOADED if document.get(key) is not None}
    with _well_formed(label), naming(label):
        weights = decode_weights(specs, data)
        description = json.dumps(artifacts | {"weightSpecs": specs})
        kind = GraphModel if "node" in document["modelTopology"] else LayersModel
        model = kind(label, document, weights, description, data)
        model.narrow_weights = narrow_weights(specs)
        return model


@contextmanager
def _well_formed(label: str) -> Iterator[None]:
    """Turn the errors that a field of the wrong type causes into one clear line."""
    try:
        yield
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        cause = (
            f"it lacks the field {error}" if isinstance(error, KeyError) else one_line(error, 99)
        )
        raise UsageError(f"{label}: malformed model ({cause}); export it again") from None
    except RecursionError:
        raise UsageError(f"{label}: nested too deeply to read") from None
