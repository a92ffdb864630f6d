"""A random node, alone and enlarged, with a sample of what it should draw."""

import numpy as np
import onnx
from onnx import helper

from ..model import RandomCall
from .alone import Alone

_DRAWS = 2**14
_CHANCE = 0.25
_CLASSES = np.array([0.1, 0.2, 0.3, 0.4])


def enlarged(node: onnx.NodeProto, header: bytes) -> RandomCall:
    """Return the node with its own attributes, on inputs of our choosing."""
    attrs = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    rng, ones = np.random.default_rng(0), np.ones(_DRAWS, np.float32)
    inputs = {"like": ones} if node.input else {}
    if node.op_type == "Bernoulli":
        inputs, sample = {"chances": ones * _CHANCE}, 1.0 * (rng.random(_DRAWS) < _CHANCE)
    elif node.op_type == "Dropout":
        inputs |= {"ratio": np.array(_CHANCE, np.float32), "training": np.array(True)}
        sample = (rng.random(_DRAWS) >= _CHANCE) / (1 - _CHANCE)
    elif node.op_type == "Multinomial":
        inputs, attrs["sample_size"] = {"logits": np.log(_CLASSES, dtype=np.float32)[None]}, _DRAWS
        sample = 1.0 * rng.choice(len(_CLASSES), (1, _DRAWS), p=_CLASSES)
    elif "Normal" in node.op_type:
        sample = rng.normal(attrs.get("mean", 0), attrs.get("scale", 1), _DRAWS)
    else:
        sample = rng.uniform(attrs.get("low", 0), attrs.get("high", 1), _DRAWS)
    attrs |= {} if inputs else {"shape": [_DRAWS]}
    own = helper.make_node(node.op_type, list(inputs), ["drawn"], **attrs)
    alone = Alone(header, own.SerializeToString(), tuple(inputs), frozenset())
    return RandomCall(f"onnx.{node.op_type}", *alone.loadable(inputs), sample)
