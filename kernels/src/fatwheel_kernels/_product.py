"""Checks the operands of a product and runs it, with no part played by torch's dispatcher."""

from . import _cpu, _gpu
from ._abi import DTYPES, LinearArgs
from ._arrays import (
    CPU,
    FLOAT,
    HALF,
    Array,
    astype,
    checked_dtype,
    contiguous,
    device_name,
    device_number,
    empty,
    is_subclass,
    pointer,
    strided_rows,
    to_numpy,
)
from ._buffers import Buffers, checked_buffers, in_bfloat16, struct, unpack
from ._layout import Layout, parse_header


def run_on_ndarray(
    x: Array, header: str, buffers: Buffers, order: Array | None, bias: Array | None
) -> Array:
    layout = parse_header(header)
    if order is not None:
        checked_operands(x, layout, bias)
        x = x.take(to_numpy(order), axis=-1)
    return run_linear(x, layout, buffers, bias)


def run_linear(x: Array, layout: Layout, buffers: Buffers, bias: Array | None) -> Array:
    dtype = checked_operands(x, layout, bias)
    if is_subclass(bias):
        raise TypeError(f"with a NumPy x, the bias must be plain, not a {type(bias).__name__}")
    buffers = checked_buffers(layout, buffers)
    device = _common_device(x, buffers[0], bias)
    if device != CPU and not layout.gpu_takes(dtype):
        return _run_in_bfloat16(x, layout, buffers, bias)
    if device != CPU and not layout.can_be_fused(dtype):
        y = x.float() @ unpack(layout, buffers, "float32").T
        return astype(y if bias is None else y + bias, dtype)
    y = empty(x, (*x.shape[:-1], layout.n), dtype)
    rows, stride = strided_rows(x if x.ndim == 2 else x.reshape(-1, layout.k))
    bias = None if bias is None else contiguous(bias)
    pointers = pointer(rows), pointer(bias), pointer(y)
    args = LinearArgs(*pointers, None, rows.shape[0], stride, DTYPES[dtype])
    if device == CPU:
        _cpu.linear(struct(layout, buffers), args)
    else:
        _gpu.linear(layout, struct(layout, buffers), args, rows, bias, y)
    return y


def checked_operands(x: Array, layout: Layout, bias: Array | None) -> str:
    """Checks types and shapes, and returns the name of the type of the result."""
    dtype = checked_dtype("x", x, HALF if getattr(x, "is_cuda", False) else FLOAT)
    if x.ndim == 0 or x.shape[-1] != layout.k:
        raise ValueError(
            f"x has shape {tuple(x.shape)}, but the {layout.n} x {layout.k} weight needs "
            f"(..., {layout.k})"
        )
    if bias is not None:
        checked_dtype("the bias", bias, (dtype,))
        if bias.shape != (layout.n,):
            raise ValueError(f"the bias must have shape ({layout.n},), not {tuple(bias.shape)}")
    return dtype


def _run_in_bfloat16(x: Array, layout: Layout, buffers: Buffers, bias: Array | None) -> Array:
    """Matrix instructions take one type, and of the two only bfloat16 has room for the other."""
    if layout.stored_dtype == "float16":
        return run_linear(x, *in_bfloat16(layout, buffers), bias)
    bias = None if bias is None else bias.bfloat16()
    return run_linear(x.bfloat16(), layout, buffers, bias).half()


def _common_device(x: Array, values: Array, bias: Array | None) -> int:
    device = device_number(x)
    for name, other in ("weight", values), ("bias", bias):
        if other is not None and device_number(other) != device:
            raise ValueError(
                f"x is on {device_name(x)}, but the {name} is on {device_name(other)}; "
                f"move it with {name}.to(device)"
            )
    return device
