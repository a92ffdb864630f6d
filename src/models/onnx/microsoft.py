"""The ports of ONNX Runtime's own ops, for which the onnx package has no schemas."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from onnx import defs

DOMAIN, VERSION = "com.microsoft", 1

_Schema = defs.OpSchema


@dataclass(frozen=True)
class Output:
    """An output that the reference returns."""

    place: int = 0  # in the node's list
    rank: int | Callable[[Sequence[int]], int] = max  # or how it follows from the inputs' ranks
    like: str = ""  # it has the dtype of the first of these inputs that is given; by default, any
    is_inferred: bool = True  # or else a model has to state its dtype


@dataclass(frozen=True)
class Ports:
    inputs: str  # in order; "*" stands for the variadic ones, "0", "1", …
    attributes: str = ""  # each an integer, or else name:TYPE
    outputs: tuple[Output, ...] = (Output(),)
    domain: str = DOMAIN  # that of its nodes

    @cached_property
    def places(self) -> list[int]:
        return [output.place for output in self.outputs]

    def schema(self, name: str) -> defs.OpSchema:
        """Return a schema that has these names and attribute types, and says nothing more."""
        options = _Schema.FormalParameterOption
        inputs = [
            _Schema.FormalParameter(
                port, "T", param_option=options.Variadic if port == "*" else options.Optional
            )
            for port in self.inputs.split()
        ]
        attributes = [
            _Schema.Attribute(key, getattr(_Schema.AttrType, kind or "INT"), required=False)
            for key, _, kind in (word.partition(":") for word in self.attributes.split())
        ]
        return _Schema(
            name,
            self.domain,
            VERSION,
            inputs=inputs,
            outputs=[_Schema.FormalParameter("output", "T")],
            type_constraints=[("T", [], "")],
            attributes=attributes,
        )


def _of_first(ranks: Sequence[int]) -> int:
    return ranks[0]


def _of_product(ranks: Sequence[int]) -> int:
    return max(*ranks, 2) - ranks.count(1)


_BINARY = Ports("A A_scale A_zero_point B B_scale B_zero_point C_scale C_zero_point")
_UNARY = "X X_scale X_zero_point Y_scale Y_zero_point"
_POOL = "X x_scale x_zero_point y_scale y_zero_point"
_MASKED = "num_heads unidirectional scale:FLOAT mask_filter_value:FLOAT"
_WITH_CACHE = (Output(0, 3), Output(1, 4, "past_key query"), Output(2, 4, "past_value query"))
_WITH_SUM = (Output(0), Output(3))

_TABLE = {
    "Attention": Ports(
        "input weights bias mask_index past attention_bias",
        f"{_MASKED} qkv_hidden_sizes:INTS",
        (Output(0, 3), Output(1, 5)),
    ),
    "BiasGelu": Ports("A B"),
    "EmbedLayerNormalization": Ports(
        "input_ids segment_ids word_embedding position_embedding segment_embedding gamma beta "
        "mask position_ids",
        "epsilon:FLOAT mask_index_type",
        (Output(0, 3, "gamma"), Output(1, 1), Output(2, 3, "gamma")),
    ),
    "FastGelu": Ports("X bias"),
    "FusedMatMul": Ports(
        "A B", "alpha:FLOAT transA transB transBatchA transBatchB", (Output(0, _of_product),)
    ),
    "GatherBlockQuantized": Ports(
        "data indices scales zero_points",
        "bits block_size gather_axis quantize_axis",
        (Output(0, lambda ranks: ranks[0] + ranks[1] - 1, "scales"),),
    ),
    "Gelu": Ports("X"),
    "GroupQueryAttention": Ports(
        "query key value past_key past_value seqlens_k total_sequence_length cos_cache sin_cache "
        "position_ids attention_bias head_sink k_scale v_scale q_norm_weight k_norm_weight "
        "query_seqlens",
        "num_heads kv_num_heads scale:FLOAT softcap:FLOAT local_window_size do_rotary "
        "rotary_interleaved causal qk_output sliding_window_cache smooth_softmax "
        "k_quant_type:STRING v_quant_type:STRING kv_cache_bit_width",
        (*_WITH_CACHE, Output(3, 4)),
    ),
    "MatMulNBits": Ports(
        "A B scales zero_points g_idx bias",
        "K N bits block_size accuracy_level weight_prepacked",
        (Output(0, _of_first),),
    ),
    "MultiHeadAttention": Ports(
        "query key value bias key_padding_mask attention_bias past_key past_value "
        "past_sequence_length cache_indirection",
        _MASKED,
        (*_WITH_CACHE, Output(3, 4, is_inferred=False)),
    ),
    "QGemm": Ports(
        "A a_scale a_zero_point B b_scale b_zero_point C y_scale y_zero_point",
        "alpha:FLOAT transA transB",
        (Output(0, 2, "y_zero_point a_scale"),),
    ),
    "QLinearAdd": _BINARY,
    "QLinearAveragePool": Ports(
        _POOL,
        "auto_pad:STRING ceil_mode channels_last count_include_pad kernel_shape:INTS pads:INTS "
        "strides:INTS",
    ),
    "QLinearConcat": Ports("Y_scale Y_zero_point *", "axis", (Output(like="Y_zero_point"),)),
    "QLinearGlobalAveragePool": Ports(_POOL, "channels_last"),
    "QLinearLeakyRelu": Ports(_UNARY, "alpha:FLOAT"),
    "QLinearMul": _BINARY,
    "QLinearSigmoid": Ports(_UNARY),
    "QLinearSoftmax": Ports("X X_scale x_zero_point y_scale y_zero_point", "axis opset"),
    "QLinearWhere": Ports(
        "condition X x_scale x_zero_point Y y_scale y_zero_point z_scale z_zero_point",
        outputs=(Output(like="X"),),
    ),
    "QuickGelu": Ports("X", "alpha:FLOAT"),
    "RotaryEmbedding": Ports(
        "input position_ids cos_cache sin_cache",
        "interleaved num_heads rotary_embedding_dim scale:FLOAT is_packed_batching",
    ),
    # ONNX Runtime's tools write this one into the standard domain.
    "SimplifiedLayerNormalization": Ports("X scale", "axis epsilon:FLOAT stash_type", domain=""),
    "SkipLayerNormalization": Ports("input skip gamma beta bias", "epsilon:FLOAT", _WITH_SUM),
    "SkipSimplifiedLayerNormalization": Ports("input skip gamma bias", "epsilon:FLOAT", _WITH_SUM),
}

PORTS = {f"{DOMAIN}.{name}": ports for name, ports in _TABLE.items()}
SCHEMAS = {f"{DOMAIN}.{name}": ports.schema(name) for name, ports in _TABLE.items()}
_OPS = {(schema.domain, schema.name): op for op, schema in SCHEMAS.items()}


def op_name(domain: str, op_type: str) -> str:
    """Return the name that the registry has, or would have, for a node's op."""
    domain = "" if domain == "ai.onnx" else domain
    return _OPS.get((domain, op_type), f"{domain or 'onnx'}.{op_type}")
