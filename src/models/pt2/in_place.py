"""Rewriting a generated graph as people write PyTorch: with writes in place, and through views.

The graph's results stay the same, since memory is only written once nothing needs what it held.
"""

from dataclasses import replace

from ...core import Case
from .aliasing import MAY_VIEW, VIEWS
from .program import Name, Program, Statement

IN_PLACE = "in-place"  # only the tensors that the graph makes are written
WRITES_INPUTS = "writes-inputs"  # its inputs too
EARLY_VIEWS = "early-views"  # a view of a written tensor is taken before the write
_WITH_TWINS = """abs add clamp clamp_max clamp_min copy div exp fill hardtanh index_add index_put
leaky_relu masked_fill mul neg relu scatter scatter_add sigmoid silu sub tanh tril triu"""
_SCATTERS = {"slice_scatter": "aten.slice.Tensor", "select_scatter": "aten.select.int"}
_OVERLAPPING = ("expand", "unfold", "as_strided")


def with_writes(program: Program, case: Case) -> Program:
    """Return the program with the writes that the case's setup asks for."""
    if case.setup.isdisjoint((IN_PLACE, WRITES_INPUTS)):
        return program
    return _Writer(program, case).program()


def _view_of(scatter: Statement, output: str) -> Statement:
    """Return the view of the elements that a scatter replaces."""
    arguments = {name: x for name, x in scatter.arguments.items() if name != "src"}
    return Statement(_SCATTERS[scatter.function], arguments, (output,), len(arguments))


class _Writer:
    def __init__(self, program: Program, case: Case) -> None:
        assert case.graph
        self._pure, self._types, self._setup = program, case.graph.types, case.setup
        self._waiting, self._done = list(program.nodes), list[Statement]()
        self._bases: dict[str, str] = {}  # with those that only may be views
        self._same: dict[str, str] = {}  # for a result in place, the tensor that holds it
        self._fixed = {*program.constants, *(() if WRITES_INPUTS in case.setup else program.inputs)}

    def program(self) -> Program:
        while self._waiting:
            statement = self._waiting.pop(0)
            if not (self._update_part(statement) or self._overwrite(statement)):
                self._add(statement)
        outputs = tuple(map(self._holder, self._pure.outputs))
        written = {name: name for name in outputs if name in self._pure.inputs}
        return replace(self._pure, nodes=self._done, outputs=outputs, written=written)

    def _holder(self, name: str) -> str:
        return self._same.get(name, name)

    def _base(self, name: str) -> str:
        return self._bases.get(self._holder(name), self._holder(name))

    def _add(self, statement: Statement) -> None:
        if statement.function in VIEWS | MAY_VIEW:
            self._bases |= dict.fromkeys(statement.outputs, self._base(statement.subject))
        if statement.function in _OVERLAPPING:
            self._fixed.add(self._base(statement.subject))
        self._done.append(statement.renamed(self._holder))

    def _is_free(self, statement: Statement, besides: Statement | None = None) -> bool:
        """Say whether a statement is the last to need the memory of its first argument."""
        base, others = self._base(statement.subject), list(statement.arguments.values())[1:]
        needed = set(self._pure.outputs).union(
            *(x.reads for x in self._waiting if x is not besides)
        )
        needed |= replace(statement, arguments={"others": others}).reads
        return base not in self._fixed and base not in map(self._base, needed)

    def _twin(self, statement: Statement) -> Statement | None:
        """Return the statement in place, if it has such a form."""
        fits = self._types.get(statement.subject) == self._types[statement.outputs[0]]
        if not fits or statement.function not in _WITH_TWINS.split():
            return None
        op = f"aten.{statement.function}_.{statement.op.rpartition('.')[2]}"
        return replace(statement, op=op, outputs=())

    def _overwrite(self, statement: Statement) -> bool:
        if statement.function in _SCATTERS and self._is_free(statement):
            view = _view_of(statement, f"{statement.outputs[0]}_part")
            arguments = {"self": Name(view.outputs[0]), "src": statement.arguments["src"]}
            self._add(view)
            self._write(Statement("aten.copy_.default", arguments, (), 2), statement)
        elif (twin := self._twin(statement)) and self._is_free(statement):
            self._write(twin, statement)
        else:
            return False
        return True

    def _update_part(self, statement: Statement) -> bool:
        """Write `x[i] += y`, if that is what this statement and the next amount to."""
        scatter, twin = next(iter(self._waiting), None), self._twin(statement)
        if not twin or not scatter or scatter.function not in _SCATTERS:
            return False
        view, result = _view_of(scatter, statement.subject), statement.outputs[0]
        is_part = any(
            (x.op, x.arguments, x.outputs) == (view.op, view.arguments, view.outputs)
            for x in self._pure.nodes
        )
        later = set(self._pure.outputs).union(*(x.reads for x in self._waiting[1:]))
        is_put_back = scatter.arguments["src"] == Name(result) and result not in later
        if is_done := is_part and is_put_back and self._is_free(statement, scatter):
            self._write(twin, self._waiting.pop(0))
        return is_done

    def _write(self, write: Statement, pure: Statement) -> None:
        """Add a write, after which the first argument of `pure` holds its result."""
        self._same[result := pure.outputs[0]] = self._holder(pure.subject)
        for later in list(self._waiting) if EARLY_VIEWS in self._setup else ():
            if later.function in VIEWS and later.reads == {result}:
                self._waiting.remove(later)
                self._add(later)
        self._add(write)
