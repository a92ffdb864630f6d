"""ONNX Runtime's optimisers, by the names with which it turns them off."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from contextlib import suppress
from functools import partial

_STDERR = 2
_LOGGED = re.compile(rb"GraphTransformer (\w+) modified: ([01])")
_GROUP = "RuleBasedTransformer"
# Its log names only the group that applies these.
RULES = (
    *("CastElimination", "ClipQuantRewrite", "ConvAddFusion", "ConvBNFusion", "ConvMulFusion"),
    *("DivMulFusion", "EliminateDropout", "EliminateIdentity", "EliminateSlice"),
    *("ExpandElimination", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion"),
    *("LabelEncoderFusion", "MatMul_BatchNormalization_Fusion", "NoopElimination"),
    *("NotWhereFusion", "Pad_Fusion", "PreShapeNodeElimination", "ReluQuantRewrite"),
    "UnsqueezeElimination",
)


def _logged(*loads: Callable[[], object]) -> tuple[list[str], set[str]]:
    """Return the passes that run while models load, and those that change one."""
    with tempfile.TemporaryFile() as log:
        kept = os.dup(_STDERR)
        os.dup2(log.fileno(), _STDERR)
        try:
            for load in loads:
                with suppress(Exception):  # the fault may be that it doesn't load
                    load()
        finally:
            os.dup2(kept, _STDERR)
            os.close(kept)
        log.seek(0)
        logged = _LOGGED.findall(log.read())
    ran = list(dict.fromkeys(name.decode() for name, _ in logged))
    return ran, {name.decode() for name, flag in logged if flag == b"1"}


def logged_passes(*loads: Callable[[], object]) -> list[str]:
    """Return the passes that run while models load. Those that change one come first.

    Among those the later come first, since an earlier one may only prepare the ground.
    """
    ran, changed = _logged(*loads)
    ranked = sorted(ran, key=changed.__contains__)[::-1]
    names = (each for name in ranked for each in (RULES if _GROUP in name else [name]))
    return list(dict.fromkeys([*names, *RULES]))


def changing_passes(load: Callable[[Sequence[str]], object], seen: AbstractSet[str]) -> set[str]:
    """Return the passes that change a model. `load` takes those to turn off.

    A rule counts if its group still changes the model with all the other rules off.
    """

    def firing(rules: Sequence[str]) -> set[str]:
        _, changed = _logged(partial(load, [rule for rule in RULES if rule not in rules]))
        if not any(_GROUP in name for name in changed):
            return set()
        half = len(rules) // 2
        return firing(rules[:half]) | firing(rules[half:]) if half else set(rules)

    _, changed = _logged(partial(load, ()))
    groups = {name for name in changed if _GROUP in name}
    return changed - groups | (firing([r for r in RULES if r not in seen]) if groups else set())
