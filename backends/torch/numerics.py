"""What PyTorch's arithmetic promises on each kind of device."""

from dataclasses import replace

from ...core.numerics import LIBRARY, TF32, NumericModel


def numerics_of(device_type: str, *, tf32_products: bool, tf32_convolutions: bool) -> NumericModel:
    """Return PyTorch's numeric model on a device. By default only convolutions use TF32.

    A GPU's library may choose Winograd's algorithm.
    """
    model = LIBRARY
    if device_type == "cuda" and (tf32_products or tf32_convolutions):
        name = TF32.name if tf32_products else "tf32 in convolutions"
        model = replace(TF32, name=name, tf32_products=tf32_products)
    return replace(model, fast_convolution=device_type != "cpu")
