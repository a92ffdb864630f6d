"""The family of PyTorch's ATen ops, and of the programs that `torch.export` saves."""

from ..family import ModelFormat, family
from .schemas import qualified

_COMMON = """add.Tensor sub.Tensor mul.Tensor div.Tensor pow.Tensor_Scalar rsqrt exp tanh sigmoid
relu gelu silu softmax.int _softmax linear matmul addmm conv1d conv2d convolution max_pool2d
avg_pool2d adaptive_avg_pool2d batch_norm layer_norm mean.dim sum.dim_IntList argmax _to_copy view
reshape transpose.int permute cat slice.Tensor embedding pad where.self upsample_bilinear2d.vec
scaled_dot_product_attention"""
# Gradients belong to training, and deployed models seldom have the other ops and forms.
_RARE = """*backward* _pdist_forward.* col2im.* as_strided.* fmod.* a*h.default sinh.* cosh.* prod.*
cumprod.* *:input=uint8 *:input=bool *:divisor_override>1 *:divisor_override<0"""
# The entries that torch.export writes first. A checkpoint of torch.save starts with data.pkl.
_ENTRY = rb"data/(weights|constants|sample_inputs)/|archive_format|models/|serialized_exported"

family(
    "aten",
    title="ATen",
    model_format=ModelFormat(
        "a .pt2 file",
        ".pt2",
        "kernelproof.models.pt2.model:read",
        magic=rb"PK\x03\x04.{26}([^/]+/)?(%b)" % _ENTRY,
    ),
    builder=f"{__package__}.idioms.builder:AtenBuilder",
    script="kernelproof.reports.scripts.torch:torch_script",
    common_ops=frozenset(map(qualified, _COMMON.split())),
    rarities=_RARE.split(),
    views={"aten.alias.default": {}},
)
