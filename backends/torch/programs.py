"""Running a program eagerly, or writing it as a module for PyTorch's compilers.

A file never goes to `torch.export.load`, which unpickles it.
"""

import pickle
import re
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from ...core import Array, identical
from ...core.errors import InputChanged, Unsupported
from ...core.text import one_line
from ...models.pt2.aliasing import written_bases
from ...models.pt2.program import Name, Program, Statement, TorchConstant
from ...models.pt2.reading import read_program
from ...models.pt2.symbols import ON_NUMBERS
from ...models.source import ModelSource
from .tensors import as_input, to_array, to_tensor

_ON_FILES = ("from_file", "save", "_print", "set_", "_reshape_alias")  # or on memory past a tensor
_MARKED = re.compile(r'File "statement", line (\d+)')
_PLACED = ("arange", "empty", "eye", "full", "linspace", "ones", "scalar_tensor", "zeros")

Runnable = Callable[[Sequence[torch.Tensor]], Sequence[torch.Tensor]]


def program_in(source: ModelSource) -> Program:
    if source.path:
        return read_program(Path(source.path)).giving(source.outputs)
    program: Program = pickle.loads(source.data)  # one node, which the harness has just written
    return program


def target_of(statement: Statement) -> Any:
    if statement.op in ON_NUMBERS:
        return resolve_name(statement.op.replace(".", ":"))
    namespace, _, overload = statement.op.split(".") if statement.op.count(".") == 2 else [""] * 3
    packet = getattr(torch.ops.aten, statement.function, None) if namespace == "aten" else None
    if statement.function in _ON_FILES or not packet or overload not in packet.overloads():
        raise Unsupported(f"it has no op {statement.op}")
    return getattr(packet, overload)


def arguments_of(
    statement: Statement, values: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    def value_of(x: Name | TorchConstant) -> Any:
        return values[x.text] if isinstance(x, Name) else getattr(torch, x.text)

    return statement.call(value_of)


def results_of(statement: Statement, values: Mapping[str, Any], device: Any = "cpu") -> list[Any]:
    """Run one statement eagerly, and return all its results."""
    args, kwargs = arguments_of(statement, values)
    kwargs |= {"device": device} if statement.function in _PLACED else {}
    returned = target_of(statement)(*args, **kwargs)
    return list(returned) if isinstance(returned, list | tuple) else [returned]


def eager(program: Program, device: Any = "cpu") -> Runnable:
    for statement in program.nodes:
        target_of(statement)  # so that a missing op shows when it loads
    constants = {name: to_tensor(x).to(device) for name, x in program.constants.items()}

    def run(inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        values = constants | dict(zip(program.inputs, inputs, strict=True))
        for statement, unread in program.schedule:
            values |= zip(statement.outputs, results_of(statement, values, device), strict=False)
            for name in unread:
                del values[name]
        return [values[name] for name in program.outputs]

    return run


def module_of(program: Program) -> torch.fx.GraphModule:
    """Return a program as a module. Each node's stack trace has the number of its statement."""
    graph, root, values = torch.fx.Graph(), torch.nn.Module(), dict[str, Any]()
    for number, name in enumerate(program.inputs):
        values[name] = graph.placeholder(f"x{number}")
    for number, (name, x) in enumerate(program.constants.items()):
        root.register_parameter(f"c{number}", torch.nn.Parameter(to_tensor(x), False))
        values[name] = graph.get_attr(f"c{number}")
    for number, statement in enumerate(program.nodes):
        args, kwargs = arguments_of(statement, values)
        node = graph.create_node(
            "call_function", target_of(statement), (*args,), kwargs, f"s{number}_"
        )
        node.meta["stack_trace"] = mark_of(number)
        for place, name in enumerate(statement.outputs):
            values[name] = torch.fx.Proxy(node)[place].node if statement.gives_list else node
    graph.output(tuple(values[name] for name in returned_by(program)))
    return torch.fx.GraphModule(root, graph).eval()


def returned_by(program: Program) -> list[str]:
    """Return the outputs that its module returns. The others are read from its inputs."""
    return [name for name in program.outputs if name not in program.written]


def mark_of(statement: int) -> str:
    """Return the stack trace that stands for a statement."""
    return f'File "statement", line {statement}, in forward'


def statements_in(text: str) -> set[int]:
    """Return the numbers of the statements that a stack trace, or an error with one, names."""
    return set(map(int, _MARKED.findall(text)))


def statements_of(node: torch.fx.Node) -> set[int]:
    return statements_in(node.meta.get("stack_trace") or "")


def nodes_under(error: BaseException) -> list[torch.fx.Node]:
    """Return the node on which the innermost pass was working when it raised, if there is one."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    nodes = (frame.f_locals.get(name) for frame in frames[::-1] for name in ("node", "n"))
    inner = nodes_under(error.__cause__) if error.__cause__ else []
    return inner or [x for x in nodes if isinstance(x, torch.fx.Node) and x.op != "output"][:1]


def examples_of(program: Program) -> tuple[torch.Tensor, ...]:
    def example(spec: Any) -> Array:
        dtype = getattr(torch, spec.dtype)
        return (
            to_array(torch.zeros(spec.shape, dtype=dtype)) if spec.example is None else spec.example
        )

    return tuple(as_input(example(spec), spec) for spec in program.inputs.values())


def exported(program: Program) -> torch.export.ExportedProgram:
    """Return a program as `torch.export` gives it, with the same sizes free."""

    def free(symbol: str) -> Any:
        lowest, highest = program.ranges.get(symbol, (0, None))
        return torch.export.Dim.AUTO(min=lowest, max=highest) if highest else torch.export.Dim.AUTO

    shapes = tuple(
        {axis: free(size.symbol) for axis, size in enumerate(spec.sizes) if size.symbol} or None
        for spec in program.inputs.values()
    )
    module, examples = module_of(program), examples_of(program)
    return torch.export.export(module, examples, dynamic_shapes=shapes if any(shapes) else None)


def outputs_of(
    program: Program, run: Runnable, inputs: Mapping[str, Array], device: Any = "cpu"
) -> list[Array]:
    """Run a program, or what it was compiled to, and see that it writes only where it should."""
    tensors = tensors_for(program, inputs, device)
    with torch.no_grad():
        outputs = list(map(to_array, run(tensors)))
    require_unchanged(program, inputs, tensors)
    return outputs


def tensors_for(
    program: Program, inputs: Mapping[str, Array], device: Any = "cpu"
) -> list[torch.Tensor]:
    return [as_input(inputs[name], spec, device) for name, spec in program.inputs.items()]


def require_unchanged(
    program: Program, inputs: Mapping[str, Array], tensors: Sequence[torch.Tensor]
) -> None:
    """Raise InputChanged if a tensor that the program doesn't write is no longer its input."""
    may_change = written_bases(program.nodes, lambda statement: True)
    for name, tensor in zip(program.inputs, tensors, strict=True):
        if name not in may_change and not identical(to_array(tensor), inputs[name]):
            raise InputChanged(name)


def first_line(error: BaseException) -> str:
    return one_line(next(iter(str(error).strip().splitlines()), type(error).__name__), 200)
