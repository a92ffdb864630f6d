"""ONNX Runtime's optimisers, by the names with which it turns them off."""

import re
from collections.abc import Sequence, Set as AbstractSet
from functools import cached_property
from itertools import pairwise

from ...core import Case
from ...models.source import ModelSource
from .models import file_or_bytes
from .one_node import OneNodeBackend, smallest_model

_LOGGED = re.compile(r"GraphTransformer (\w+) modified: ([01])")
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


class WithPasses(OneNodeBackend):
    """A build of ONNX Runtime, whose log tells its passes. A subclass defines `log_of_loading`."""

    optimize: bool

    def log_of_loading(self, model: str | bytes, disabled: Sequence[str]) -> tuple[str, bool]:
        """Return the runtime's INFO log of loading a model, and whether the model loads."""
        raise NotImplementedError

    def _logged(
        self, model: str | bytes, disabled: Sequence[str] = ()
    ) -> tuple[list[str], set[str], bool]:
        """Return the passes that run while a model loads, those that change it, and if it loads."""
        log, loaded = self.log_of_loading(model, disabled)
        logged = _LOGGED.findall(log)
        return [name for name, _ in logged], {name for name, flag in logged if flag == "1"}, loaded

    @cached_property
    def _usual_passes(self) -> list[str]:
        return self._logged(smallest_model())[0]

    def _ranked_passes(self, model: str | bytes) -> list[str]:
        """Return the passes that run while a model loads. Those that change it come first.

        Among those the later come first, since an earlier one may only prepare the ground. A load
        that fails doesn't reach them all, so a sound model gives the rest.
        """
        (ran, changed, loaded), usual = self._logged(model), self._usual_passes
        ranked = sorted(dict.fromkeys(usual + ran), key=changed.__contains__)[::-1]
        if not loaded:  # the pass that fails writes no line
            ranked[:0] = [name for before, name in pairwise(usual) if [before] == ran[-1:]]
        return sorted(_with_rules(ranked), key=lambda name: bool(_TIDYING.search(name)))

    def optimizers(self, model: ModelSource | Case | None) -> Sequence[str]:
        if model is None:
            return _with_rules(self._usual_passes) if self.optimize else ()
        return self._ranked_passes(self._loadable(model))

    def _loadable(self, model: ModelSource | Case) -> str | bytes:
        if isinstance(model, ModelSource):
            return file_or_bytes(model)
        assert model.graph
        return bytes(self.model_of(model.graph, model.setup).SerializeToString())

    def fired_passes(self, case: Case, seen: AbstractSet[str]) -> set[str]:
        """Return the passes that change a graph. A rule counts if it does with the others off."""
        assert case.graph
        model, ops = self._loadable(case), {n.op.removeprefix("onnx.") for n in case.graph.nodes}

        def firing(rules: Sequence[str]) -> set[str]:
            _, changed, _ = self._logged(model, [rule for rule in RULES if rule not in rules])
            if not any(_GROUP in name for name in changed):
                return set()
            half = len(rules) // 2
            return firing(rules[:half]) | firing(rules[half:]) if half else set(rules)

        _, changed, _ = self._logged(model)
        groups = {name for name in changed if _GROUP in name}
        rules = [rule for rule, op in RULES.items() if (not op or op in ops) and rule not in seen]
        return changed - groups | (firing(rules) if groups and rules else set())


def _with_rules(logged: Sequence[str]) -> list[str]:
    names = (each for name in logged for each in (RULES if _GROUP in name else [name]))
    return list(dict.fromkeys([*names, *RULES]))
