"""A finding in LiteRT's ops as Python that needs only LiteRT, with the file that it got."""

import base64

from ...backends.catalog import BUILT_IN
from ...core import dtype_name
from ...core.errors import Unsupported
from ...models.tflite.from_case import write_call
from ...models.tflite.writing import write_graph
from .finding import Reproduction, elements
from .python import py, python_script

_BACKENDS = {entry.target: name for name, entry in BUILT_IN.items() if entry.family == "tflite"}


def litert_script(of: Reproduction) -> tuple[str, str] | None:
    if not (backend := _BACKENDS.get(of.spec.entry.target)):
        return python_script(of)
    *earlier, case = of.calls
    if earlier:  # their files would need their results' shapes
        return None
    try:
        types = [(dtype_name(want), want.shape) for want, _ in of.outputs]
        runnable = write_graph(case.graph) if case.graph else write_call(case, types)
    except Unsupported:
        return None
    given = {**case.inputs, **runnable.fixed}
    return ".py", of.render(
        "litert.py.jinja",
        backend=backend,
        invocations=runnable.invocations,
        options=of.spec.options,
        model=base64.b64encode(runnable.data).decode(),
        inputs=[given[port.name] for port in runnable.entries[0].inputs],
        tensor=lambda x: (
            f"np.array({py(elements(x))}, np.{dtype_name(x)}).reshape({list(x.shape)})"
        ),
        py=py,
    )
