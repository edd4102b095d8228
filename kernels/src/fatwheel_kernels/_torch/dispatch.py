"""Sends a product through torch's operator where torch has to see it, and else to the kernels."""

from typing import Any

import torch

# By name, since looking each up in torch would add a twentieth to a small product's time.
from torch import Tensor, is_grad_enabled
from torch._C import (
    _has_torch_function_unary,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.nn import Parameter

from .._arrays import Array
from .._buffers import Buffers
from .._product import run_on_ndarray
from .._shortcut import run_on_tensor


def multiply(
    x: Array, header: str, buffers: Buffers, order: Array | None, bias: Array | None
) -> Array:
    if type(x) is not Tensor and not isinstance(x, Tensor):
        return run_on_ndarray(x, header, buffers, order, bias)
    # An x of another width is refused further on.
    if order is not None and x.shape[-1:] == order.shape:
        x = x.index_select(-1, torch.as_tensor(order, device=x.device))
    # Unless torch has to see the call, its dispatcher would only add overhead.
    if (
        is_dynamo_compiling()
        or type(x) is not Tensor
        or (x.requires_grad and is_grad_enabled())
        or (bias is not None and _needs_operator(bias))
        or _has_torch_function_unary(x)
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or forward_ad._current_level >= 0
    ):
        from .ops import call_linear

        return call_linear(x, header, buffers, bias)
    return run_on_tensor(x, header, buffers, bias)


def multiply_as_layer(
    x: Array, header: str, buffers: Buffers, order: Array | None, bias: Array | None
) -> Array:
    """Follows autocast, as torch's own linear does."""
    if _is_any_autocast_enabled() and torch.is_autocast_enabled(device := x.device.type):
        dtype = torch.get_autocast_dtype(device)
        x, bias = _autocast(x, dtype), _autocast(bias, dtype)
    return multiply(x, header, buffers, order, bias)


def _autocast(tensor: Array | None, dtype: Any) -> Array | None:
    eligible = tensor is not None and tensor.is_floating_point() and tensor.itemsize < 8
    return tensor.to(dtype) if tensor is not None and eligible else tensor


def _needs_operator(bias: Array) -> bool:
    if type(bias) is Parameter or type(bias) is Tensor:
        return bias.requires_grad and is_grad_enabled()
    return isinstance(bias, Tensor)
