"""ONNX Runtime's optimisers, by the names with which it turns them off."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from collections.abc import Set as AbstractSet
from contextlib import suppress
from functools import partial
from itertools import pairwise

_STDERR = 2
_LOGGED = re.compile(rb"GraphTransformer (\w+) modified: ([01])")
_GROUP = "RuleBasedTransformer"
# Its log names only the group that applies these. Each needs a node of the op beside it.
RULES = {
    "CastElimination": "Cast", "ClipQuantRewrite": "Clip", "ConvAddFusion": "Conv",
    "ConvBNFusion": "Conv", "ConvMulFusion": "Conv", "DivMulFusion": "Div",
    "EliminateDropout": "Dropout", "EliminateIdentity": "Identity", "EliminateSlice": "Slice",
    "ExpandElimination": "Expand", "FuseReluClip": "Relu", "GemmSumFusion": "Sum",
    "GemmTransposeFusion": "Transpose", "LabelEncoderFusion": "LabelEncoder",
    "MatMul_BatchNormalization_Fusion": "BatchNormalization", "NoopElimination": "",
    "NotWhereFusion": "Not", "Pad_Fusion": "Pad", "PreShapeNodeElimination": "Shape",
    "ReluQuantRewrite": "Relu", "UnsqueezeElimination": "Unsqueeze",
}  # fmt: skip
# These mostly clear the way for another pass, which is then the one at fault.
_TIDYING = re.compile(r"Eliminat|^Constant|^FuseFp16Initializer")


def _logged(load: Callable[[], object]) -> tuple[list[str], set[str], bool]:
    """Return the passes that run while a model loads, those that change it, and if it loads."""
    with tempfile.TemporaryFile() as log:
        kept, loaded = os.dup(_STDERR), False
        os.dup2(log.fileno(), _STDERR)
        try:
            with suppress(Exception):  # the fault may be that it doesn't load
                load()
                loaded = True
        finally:
            os.dup2(kept, _STDERR)
            os.close(kept)
        log.seek(0)
        logged = _LOGGED.findall(log.read())
    changed = {name.decode() for name, flag in logged if flag == b"1"}
    return [name.decode() for name, _ in logged], changed, loaded


def passes_in_order(load: Callable[[], object]) -> list[str]:
    return _with_rules(_logged(load)[0])


def _with_rules(logged: Sequence[str]) -> list[str]:
    names = (each for name in logged for each in (RULES if _GROUP in name else [name]))
    return list(dict.fromkeys([*names, *RULES]))


def logged_passes(load: Callable[[], object], load_sound: Callable[[], object]) -> list[str]:
    """Return the passes that run while a model loads. Those that change it come first.

    Among those the later come first, since an earlier one may only prepare the ground. A load that
    fails doesn't reach them all, so a sound model gives the rest.
    """
    (ran, changed, loaded), (usual, _, _) = _logged(load), _logged(load_sound)
    ranked = sorted(dict.fromkeys(usual + ran), key=changed.__contains__)[::-1]
    if not loaded:  # the pass that fails writes no line
        ranked[:0] = [name for before, name in pairwise(usual) if [before] == ran[-1:]]
    return sorted(_with_rules(ranked), key=lambda name: bool(_TIDYING.search(name)))


def changing_passes(
    load: Callable[[Sequence[str]], object], ops: AbstractSet[str], seen: AbstractSet[str]
) -> set[str]:
    """Return the passes that change a model of these ops. `load` takes those to turn off.

    A rule counts if its group still changes the model with all the other rules off.
    """

    def firing(rules: Sequence[str]) -> set[str]:
        _, changed, _ = _logged(partial(load, [rule for rule in RULES if rule not in rules]))
        if not any(_GROUP in name for name in changed):
            return set()
        half = len(rules) // 2
        return firing(rules[:half]) | firing(rules[half:]) if half else set(rules)

    _, changed, _ = _logged(partial(load, ()))
    groups = {name for name in changed if _GROUP in name}
    rules = [rule for rule, op in RULES.items() if (not op or op in ops) and rule not in seen]
    return changed - groups | (firing(rules) if groups and rules else set())
