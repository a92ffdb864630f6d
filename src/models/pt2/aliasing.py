"""Which tensors share memory, so that a write to one changes the others."""

from collections.abc import Callable, Sequence

from .program import Statement

_VIEWS = """alias as_strided broadcast_to chunk detach detach_ diagonal dropout expand expand_as
feature_dropout hsplit lift_fresh mT movedim moveaxis narrow numpy_T permute select slice split
split_with_sizes squeeze swapaxes swapdims t tensor_split transpose unbind unflatten unfold
unsqueeze view view_as _unsafe_view vsplit dsplit adjoint atleast_1d atleast_2d atleast_3d mH
matrix_H positive real resolve_conj unsafe_chunk unsafe_split"""
VIEWS = frozenset(_VIEWS.split())
# They copy only if they have to.
MAY_VIEW = frozenset({"contiguous", "flatten", "ravel", "reshape", "reshape_as", "to", "type_as"})


def written_bases(
    statements: Sequence[Statement], is_view: Callable[[Statement], bool]
) -> dict[str, str]:
    """Return the base of each tensor whose memory is written. `is_view` decides for MAY_VIEW."""
    bases: dict[str, str] = {}
    for each in statements:
        views = each.function in VIEWS or (each.function in MAY_VIEW and is_view(each))
        if (views or each.writes) and each.subject:
            bases |= dict.fromkeys(each.outputs, bases.setdefault(each.subject, each.subject))
    written = {bases.get(each.subject) for each in statements if each.writes}
    return {name: base for name, base in bases.items() if base in written}


def run_of_memory(sizes: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    """Return sizes and strides in a form that is equal for tensors which list the same places."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(sizes, strides, strict=True):
        if merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        elif size != 1:
            merged.append((size, stride))
    return merged
