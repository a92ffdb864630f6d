"""A graph of a case file, as the model that its backend was given."""

from ...core.case import Case
from ...core.errors import Unsupported, UsageError
from ...core.results import BackendInfo
from ...reference.graphs.evaluation import evaluate
from ...reference.op import family_of


def model_bytes(case: Case, info: BackendInfo) -> bytes | None:
    """Return the .onnx file; None if it is no ONNX graph, or can't be written here."""
    if not case.graph or family_of(case.op) != "onnx":
        return None
    try:
        from ...backends.onnx.graph_model import graph_model
        from ...backends.onnx.opsets import REGISTERED

        newest = info.details.get("opset")
        newest = min(newest, REGISTERED) if isinstance(newest, int) else REGISTERED
        return bytes(graph_model(evaluate(case).graph, case.setup, newest).SerializeToString())
    except (ImportError, UsageError, Unsupported):  # onnx is installed only where the backend ran
        return None
