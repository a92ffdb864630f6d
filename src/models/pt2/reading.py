"""From a .pt2 file to a program."""

import re
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from ...core import Array, dtype_name
from ...core.errors import UsageError, naming
from ...core.results import SourceLine
from ...core.text import one_line
from ..model import MAX_NODES
from ..torch_sources import source_line
from .aliasing import VIEWS, run_of_memory, written_bases
from .archive import Archive, dtype_named
from .examples import example_tensors
from .program import ALIAS, Input, Name, Program, Statement, TorchConstant, on_tensor
from .symbols import Size

_DAMAGE = (
    *(BadZipFile, EOFError, OSError, zlib.error, struct.error, RuntimeError),
    *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError),
)
_WORD = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_FORMATS = ("contiguous_format", "channels_last", "channels_last_3d", "preserve_format")
_PLACEMENT = ("layout", "device", "pin_memory")
_IDLE = ("_assert_tensor_metadata", "sym_constrain_range", "sym_constrain_range_for_size")
_RANDOM = re.compile(r"rand.*|(bernoulli|normal|uniform|multinomial|poisson|exponential)_?")
_CONVERTS = ("to", "type_as")
# The file's own code for these is a graph within, which runs once.
_REGIONS = ("higher_order.wrap_with_set_grad_enabled", "higher_order.wrap_with_autocast")


def read_program(path: Path, *, verifies: bool = False) -> Program:
    """Read a file. Raises UsageError. If it `verifies`, every weight's checksum must hold."""
    with naming(path):
        try:
            with ZipFile(path) as file:
                return _Reader(Archive(path.absolute(), file, verifies=verifies)).program()
        except UsageError:
            raise
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise UsageError(
                f"a damaged or incomplete .pt2 file ({one_line(cause, 120)}); "
                "download or export it again"
            ) from None


def _only(union: Mapping[str, Any]) -> tuple[str, Any]:
    ((kind, value),) = union.items()
    return kind, value


def _word(text: str) -> str:
    if not _WORD.fullmatch(text):  # PyTorch writes it into the code that it generates
        raise ValueError(f"{text!r} is no name")
    return text


def _argument(written: Mapping[str, Any], rename: Callable[[str], str]) -> Any:
    kind, value = _only(written)
    match kind.removeprefix("as_"):
        case "none" | "device" | "layout":
            return None
        case "tensor":
            return Name(rename(value["name"]))
        case "name":
            return Name(rename(value))
        case "int" | "float" | "bool" | "string" as plain:
            return {"int": int, "float": float, "bool": bool, "string": str}[plain](value)
        case "sym_int" | "sym_bool" | "sym_float" | "optional_tensor":
            return _argument(value, rename)
        case "scalar_type":
            return TorchConstant(dtype_named(value))
        case "memory_format":
            return TorchConstant(_FORMATS[value - 1])
    if kind.endswith("s") and isinstance(value, list):
        return [_argument({kind[:-1]: item}, rename) for item in value]
    raise UsageError(f"it has an argument of the kind {kind}, which isn't read")


def _size(written: Mapping[str, Any]) -> Size:
    kind, value = _only(written)
    if kind == "as_int":
        return Size(int(value))
    # A size that depends on values has no hint.
    return Size.of(int((value["hint"] or {"as_int": 2})["as_int"]), value["expr_str"])


class _Reader:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._model = archive, archive.model()
        self._statements: list[Statement] = []
        self._metas: dict[str, Any] = {}  # by tensor
        self._sources: dict[str, SourceLine] = {}
        self._known: set[str] = set()

    def program(self) -> Program:
        module = self._model["graph_module"]
        graph, signature = module["graph"], module["signature"]
        self._metas |= graph["tensor_values"]
        fed, held, by_path = self._leaves(signature["input_specs"])
        self._known |= {*fed, *held}
        self._add_graph(graph, lambda name: name)
        returned = list(self._returned(signature["output_specs"], by_path))
        bases = written_bases(self._statements, self._is_view)
        inputs = self._inputs(fed)
        # A buffer that is written is state, which each run gets anew as an input.
        inputs |= {x: self._input(x, held.pop(x)) for x in list(held) if x in bases}
        written = {f"{name}.after": name for name in inputs if name in bases}
        outputs = self._settled(returned, bases, written)
        ranges = {
            symbol: (int(limits["min_val"] or 0), limits["max_val"] and int(limits["max_val"]))
            for symbol, limits in self._model["range_constraints"].items()
        }
        dtypes = {name: dtype_named(meta["dtype"]) for name, meta in self._metas.items()}
        facts = inputs, written, bases, dtypes, ranges, self._sources
        return Program(self._statements, held, outputs, *facts)

    def _leaves(self, specs: list[Any]) -> tuple[list[str], dict[str, Array], dict[str, str]]:
        """Return the user's inputs, the weights, and each weight's name by its module's path."""
        stored = self._archive.tensors("weights") | self._archive.tensors("constants")
        fed, held, by_path = [], {}, {}
        for kind, spec in map(_only, specs):
            if kind in ("parameter", "buffer", "tensor_constant"):
                name = by_path[spec[f"{kind}_name"]] = spec["arg"]["name"]
                held[name] = stored[spec[f"{kind}_name"]]
            elif kind == "user_input" and "as_tensor" in spec["arg"]:
                fed.append(spec["arg"]["as_tensor"]["name"])
            elif kind != "constant_input" and "as_none" not in spec.get("arg", ()):
                raise UsageError(f"it has an input that is no tensor ({kind}), which isn't read")
        return fed, held, by_path

    def _inputs(self, names: list[str]) -> dict[str, Input]:
        plain = {name: self._input(name, None) for name in names}
        examples = example_tensors(self._archive)
        if [(dtype_name(x), x.shape) for x in examples] != [
            (x.dtype, x.shape) for x in plain.values()
        ]:
            return plain
        return {name: self._input(name, x) for name, x in zip(names, examples, strict=True)}

    def _input(self, name: str, example: Array | None) -> Input:
        meta = self._metas[name]
        sizes, strides = (tuple(map(_size, meta[part])) for part in ("sizes", "strides"))
        usual = [[size.usual for size in part] for part in (sizes, strides)]
        order = sorted(range(len(sizes)), key=lambda axis: -strides[axis].usual)
        is_plain = len(run_of_memory(*usual)) < 2 or 0 in usual[1]
        return Input(
            dtype_named(meta["dtype"]), sizes, () if is_plain else tuple(order), False, example
        )

    def _add_graph(self, graph: Mapping[str, Any], rename: Callable[[str], str]) -> None:
        for node in graph["nodes"]:
            op = ".".join(map(_word, node["target"].removeprefix("torch.ops.").split(".")))
            if op in _REGIONS:
                self._add_region(op, node, rename)
            elif op.startswith("higher_order."):
                raise UsageError(f"it has {op}, and control flow in a .pt2 file isn't read yet")
            elif (statement := self._statement(op, node, rename)).function not in _IDLE:
                self._add(statement, node["metadata"])

    def _add_region(self, op: str, node: Mapping[str, Any], rename: Callable[[str], str]) -> None:
        given = [each["arg"] for each in node["inputs"]]
        start = next(at for at, each in enumerate(given) if "as_graph" in each)
        if op.endswith("autocast") and given[2]["as_bool"]:
            raise UsageError(
                "it has a region of torch.autocast; convert the module's dtype instead"
            )
        graph, scope = given[start]["as_graph"]["graph"], f"region{len(self._statements)}."
        names: dict[str, str] = {}
        for own, outer in (
            (graph["outputs"], node["outputs"]),
            (graph["inputs"], given[start + 1 :]),
        ):
            names |= zip(self._results(own, str), self._results(outer, rename), strict=True)

        def inner(name: str) -> str:
            return names.get(name, scope + name)

        self._metas |= {inner(name): meta for name, meta in graph["tensor_values"].items()}
        self._add_graph(graph, inner)

    @staticmethod
    def _results(written: list[Any], rename: Callable[[str], str]) -> list[str]:
        results = [_argument(each, rename) for each in written]
        flat = (x for each in results for x in (each if isinstance(each, list) else [each]))
        return [x.text for x in flat if isinstance(x, Name)]

    def _statement(
        self, op: str, node: Mapping[str, Any], rename: Callable[[str], str]
    ) -> Statement:
        outputs = tuple(self._results(node["outputs"], rename))
        given = [each for each in node["inputs"] if each["name"] not in _PLACEMENT]
        names = [_word(each["name"] or f"operand{at}") for at, each in enumerate(given)]
        arguments = {n: _argument(x["arg"], rename) for n, x in zip(names, given, strict=True)}
        positional = sum(each.get("kind") != 2 for each in given)
        gives_list = len(node["outputs"]) > 1 or any("as_tensors" in x for x in node["outputs"])
        name = outputs[0] if outputs and not gives_list else rename(node.get("name") or op)
        statement = Statement(op, arguments, outputs, positional, gives_list, name)
        if statement.function not in _CONVERTS:
            return statement
        # These may name a device. On any machine they only change the dtype and the layout.
        more = {x: arguments[x] for x in ("copy", "memory_format") if arguments.get(x)}
        dtype = TorchConstant(dtype_named(self._metas[outputs[0]]["dtype"]))
        arguments = {"self": Name(statement.subject), "dtype": dtype, **more}
        return replace(statement, op="aten.to.dtype", arguments=arguments, positional=2)

    def _add(self, statement: Statement, metadata: Mapping[str, str]) -> None:
        if len(self._statements) >= MAX_NODES:
            raise UsageError(f"it is past the limit of {MAX_NODES:,} nodes")
        for name in statement.reads - self._known:
            raise ValueError(f"nothing gives {name}")
        given = statement.arguments
        trains = (given.get("train") and given.get("p")) or given.get("dropout_p")
        if trains or (given.get("training") and given.get("running_mean")):
            raise UsageError(f"it trains in {statement.op}; call eval() before torch.export.export")
        if _RANDOM.fullmatch(statement.function):
            raise UsageError(f"{statement.op} draws random numbers; pass them in as an input")
        if why := self._unfollowed(statement):
            raise UsageError(f"{statement.op} {why}, which isn't followed; write it without that")
        self._known.update(statement.outputs)
        self._statements.append(statement)
        # Each scope is "key,path,class".
        scope = metadata.get("nn_module_stack", "").rpartition(";")[2].split(",")
        if source := source_line("".join(scope[1:2]), metadata.get("stack_trace", "")):
            self._sources[statement.node] = source

    def _unfollowed(self, statement: Statement) -> str:
        """Say how a statement uses memory in a way that the reference would get wrong."""
        name = statement.function
        if "out" in statement.arguments or (statement.writes and name.startswith("_foreach")):
            return "writes to more than its first argument"
        if statement.writes and name.removesuffix("_") in (*VIEWS, "resize", "set"):
            return "" if "dropout" in name else "changes a layout in place"
        if name.startswith("as_strided"):
            _, offset, runs = self._places(statement.subject)
            return (
                "reads a view"
                if offset or [stride for _, stride in runs][:2] not in ([], [1])
                else ""
            )
        return ""

    def _places(self, name: str) -> tuple[int, int, list[tuple[int, int]]]:
        """Return a tensor's dtype, and the places in memory that it lists at its usual size."""
        meta = self._metas[name]
        usual = ([_size(n).usual for n in meta[part]] for part in ("sizes", "strides"))
        return meta["dtype"], _size(meta["storage_offset"]).usual, run_of_memory(*usual)

    def _returned(self, specs: list[Any], by_path: Mapping[str, str]) -> Iterator[str]:
        """Yield the tensors that it returns. A write that it returns instead becomes a write."""
        for kind, spec in map(_only, specs):
            if kind == "user_output":
                yield from (x for x in self._results([spec["arg"]], str) if x in self._metas)
            elif kind.endswith("_mutation"):
                named = spec[kind.replace("mutation", "name")]
                target, source = by_path.get(named, named), spec["arg"]["name"]
                arguments, name = {"self": Name(target), "src": Name(source)}, f"{target}.written"
                self._metas[name] = self._metas[target]
                self._add(Statement("aten.copy_.default", arguments, (name,), 2, node=name), {})
            else:
                raise UsageError(f"it has an output of the kind {kind}; export it for inference")

    def _is_view(self, statement: Statement) -> bool:
        is_same = self._places(statement.subject) == self._places(statement.outputs[0])
        return is_same and not statement.arguments.get("copy")

    def _settled(
        self, returned: list[str], bases: dict[str, str], written: Mapping[str, str]
    ) -> tuple[str, ...]:
        """Return the outputs. One that changes after it is made gets a name for its final state."""
        made = {x: at for at, each in enumerate(self._statements) for x in each.outputs}
        writers = {bases[x.subject]: at for at, x in enumerate(self._statements) if x.writes}
        finals: dict[str, str] = {}
        for name in returned:
            is_final = made.get(name, -2) >= writers.get(bases.get(name, ""), -1)
            output = name if is_final else f"{name}.returned"
            finals[f"{output}.{len(finals)}" if output in finals else output] = name
        if not (finals := finals | dict(written)):
            raise UsageError("it returns no tensor, and writes to none")
        for output, name in ((x, name) for x, name in finals.items() if x != name):
            self._add(on_tensor(ALIAS, name, output), {})
            if name in bases:
                bases[output] = bases[name]
                if source := self._sources.get(self._statements[writers[bases[name]]].node):
                    self._sources[output] = source
        return tuple(finals)
