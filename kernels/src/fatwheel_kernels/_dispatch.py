"""Sends a product to the code for its library, without importing torch for those who use none."""

from collections.abc import Callable

from ._arrays import Array, is_tensor
from ._buffers import Buffers
from ._product import run_on_ndarray


def multiply(
    x: Array, header: str, buffers: Buffers, order: Array | None, bias: Array | None
) -> Array:
    function = multiply_for(x) if is_tensor(x) else run_on_ndarray
    return function(x, header, buffers, order, bias)


def multiply_for(like: Array) -> Callable[..., Array]:
    """`multiply`, in the version that is quickest for an x of this array's library."""
    if not is_tensor(like):
        return multiply
    from ._torch.dispatch import multiply as multiply_tensor

    return multiply_tensor
