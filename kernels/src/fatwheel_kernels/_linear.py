"""The product of activations and a packed weight."""

from ._arrays import Array
from ._weight import PackedWeight


def linear(x: Array, weight: PackedWeight, bias: Array | None = None) -> Array:
    """`x @ W.T + bias`, on the device that holds the data, in the library and type of x.

    x has shape (..., K) and the result (..., N).
    """
    if not isinstance(weight, PackedWeight):
        raise TypeError(
            f"the weight must be a PackedWeight, not {type(weight).__name__}; "
            "make one with swizzle, compress_2_4, quantize or ternarize"
        )
    return weight._multiply(x, weight._header, weight._buffers, weight._order, bias)
