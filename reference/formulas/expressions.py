"""Whole-number expressions of axes, such as `k/8`, `n+1` and `g*h`."""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

Sizes = Mapping[str, int]  # by the axis's name

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,  # which must leave no remainder
    ast.FloorDiv: operator.floordiv,
}
_LONGEST = 100  # characters
_NAME = re.compile(r"(?<!\w)[^\W\d]\w*")


@dataclass(frozen=True, eq=False)
class Expression:
    tree: Any

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read an expression. Raises ValueError."""
        try:
            # The prefix lets an axis be named `in`.
            tree = ast.parse(_NAME.sub(r"_\g<0>", text[:_LONGEST].strip()), mode="eval").body
        except SyntaxError:
            raise ValueError(text) from None
        allowed = (ast.BinOp, ast.UnaryOp, ast.USub, ast.Name, ast.Load, ast.Constant, *_OPERATORS)
        for node in ast.walk(tree):
            is_whole = not isinstance(node, ast.Constant) or type(node.value) is int
            by_zero = isinstance(node, ast.BinOp) and getattr(node.right, "value", 1) == 0
            if not isinstance(node, allowed) or not is_whole or by_zero or text[_LONGEST:]:
                raise ValueError(text)
        return cls(tree)

    @cached_property
    def names(self) -> Sequence[str]:
        return list(dict.fromkeys(_names(self.tree)))

    def at(self, sizes: Sizes) -> int:
        """Return its value. An axis that `sizes` lacks counts as 1."""
        return _value(self.tree, sizes)

    @cached_property
    def divisions(self) -> Sequence[tuple["Expression", "Expression"]]:
        """Each dividend with the divisor that it must be a multiple of."""
        steps = (node for node in ast.walk(self.tree) if isinstance(node, ast.BinOp))
        exact = (step for step in steps if isinstance(step.op, ast.Div))
        return [(Expression(step.left), Expression(step.right)) for step in exact]

    def solutions(self, name: str, known: Sizes, value: int) -> Iterator[int]:
        """Yield the likely sizes of one axis at which it has this value."""
        if isinstance(self.tree, ast.Name):
            yield value
            return
        # It is linear, as a rule. A step this long is a multiple of every usual divisor.
        start, end = (self.at({**known, name: size}) for size in (0, _LONG_STEP))
        if end > start:
            yield (value - start) * _LONG_STEP // (end - start)
        yield from range(1, max(value, *known.values(), 1) + 1)


_LONG_STEP = 2**20 * 3**2 * 5 * 7


def _names(tree: Any) -> Iterator[str]:
    if isinstance(tree, ast.Name):
        yield tree.id[1:]
    for child in ast.iter_child_nodes(tree):
        yield from _names(child)


def _value(tree: Any, sizes: Sizes) -> int:
    if isinstance(tree, ast.Name):
        return sizes.get(tree.id[1:], 1)
    if isinstance(tree, ast.Constant):
        return int(tree.value)  # type: ignore[arg-type]
    if isinstance(tree, ast.UnaryOp):
        return -_value(tree.operand, sizes)
    left, right = _value(tree.left, sizes), _value(tree.right, sizes)
    divides = isinstance(tree.op, ast.Div | ast.FloorDiv)
    return 0 if divides and not right else _OPERATORS[type(tree.op)](left, right)
