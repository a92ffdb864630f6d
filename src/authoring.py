"""The names that a package needs to declare ops, idioms and a model format of its own."""

from .core.graph import CaseGraph as CaseGraph, Node as Node
from .core.tensors import Array as Array
from .models.graph_model import GraphModel as GraphModel
from .models.model import InputSpec as InputSpec
from .reference.bounds import (
    Arithmetic as Arithmetic,
    Bounded as Bounded,
    choose as choose,
    function as function,
    integer_result as integer_result,
)
from .reference.drawing import Call as Call, Draw as Draw, Tensor as Tensor
from .reference.family import ModelFormat as ModelFormat, family as family
from .reference.formulas.arithmetic import erf as erf
from .reference.formulas.declaring import op as op
from .reference.graphs.builder import Builder as Builder
from .reference.graphs.idiom import idiom as idiom
from .reference.op import Kind as Kind, require as require
from .reference.signature import Axes as Axes, Axis as Axis, Indices as Indices
