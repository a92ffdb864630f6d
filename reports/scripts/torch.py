"""A finding in ATen's ops as a few lines of PyTorch, with the program that the backend got."""

from collections.abc import Iterator
from typing import Any

from ...backends.catalog import BUILT_IN
from ...core import Array, dtype_name
from ...models.pt2.from_case import fed, program_of
from ...models.pt2.program import Input, Name, Program, TorchConstant
from .finding import Reproduction, elements
from .python import py, python_script

_BACKENDS = {entry.target: name for name, entry in BUILT_IN.items() if entry.family == "aten"}


class _Code(str):
    """An expression, which prints as it is."""

    def __repr__(self) -> str:
        return str(self)


def torch_script(of: Reproduction) -> tuple[str, str] | None:
    if not (backend := _BACKENDS.get(of.spec.entry.target)):
        return python_script(of)
    case = of.calls[-1]
    program = program_of(case, len(of.outputs), holds_weights=backend == "executorch-xnnpack")
    names = [
        *program.inputs,
        *program.constants,
        *(x for each in program.nodes for x in each.outputs),
    ]
    if of.calls[1:] or not all(name.isascii() and name.isidentifier() for name in names):
        return None  # a module has no earlier calls, and a case file may name its tensors anything
    tensors = (*case.inputs.values(), *(want for want, _ in of.outputs))
    if backend == "torch-onnx" and "bfloat16" in map(dtype_name, tensors):
        return None  # a session's `run` doesn't take it
    given = case.inputs if case.graph else fed(case)
    return ".py", of.render(
        "torch.py.jinja",
        backend=backend,
        device=of.spec.options.get("device") if backend == "torch" else None,
        program=program,
        constants={name: _tensor(x) for name, x in program.constants.items()},
        lines=list(_lines(program)),
        inputs=[_laid_out(_tensor(given[name]), spec) for name, spec in program.inputs.items()],
        tensor=_tensor,
        py=py,
    )


def _tensor(x: Array) -> str:
    flat = f"torch.tensor({py(elements(x))}, dtype=torch.{dtype_name(x)})"
    return flat if x.ndim == 1 else f"{flat}.reshape({list(x.shape)})"


def _laid_out(tensor: str, spec: Input) -> str:
    if spec.is_strided:
        return f"torch.stack([torch.ones_like(x := {tensor}), x], -1)[..., 1]"
    is_moved = spec.order and all(spec.shape)
    return f"{tensor}.movedim(1, -1).contiguous().movedim(-1, 1)" if is_moved else tensor


def _lines(program: Program) -> Iterator[str]:
    def code(x: Name | TorchConstant) -> Any:
        owner = (
            "torch." if isinstance(x, TorchConstant) else "self." * (x.text in program.constants)
        )
        return _Code(owner + x.text)

    for statement in program.nodes:
        args, kwargs = statement.call(code)
        given = ", ".join([*map(ascii, args), *(f"{name}={x!a}" for name, x in kwargs.items())])
        targets = ", ".join([*statement.outputs, *["*_"] * statement.gives_list])
        yield f"{targets}{' = ' if targets else ''}torch.ops.{statement.op}({given})"
    yield f"return [{', '.join(code(Name(name)) for name in program.outputs)}]"
