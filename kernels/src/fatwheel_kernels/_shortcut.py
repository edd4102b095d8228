"""The usual product on a GPU, in as few steps as Python allows, since a small kernel is quicker
than its caller. Whatever is unusual or wrong goes to _product, which does or explains it."""

import math
import struct as binary
import sys
from collections.abc import Callable
from ctypes import c_void_p
from functools import cache, lru_cache, partial
from typing import Any

from . import _gpu
from ._abi import DTYPES, KernelError, LinearArgs, check, ops
from ._arrays import HALF, Array, dtype_for, is_tensor
from ._buffers import Buffers, checked_buffers, struct
from ._layout import Layout, parse_header
from ._product import run_linear

Sizes = tuple[int, ...]

_MAX_WEIGHTS = 1 << 16
_MAX_CALLS = 1024  # of one plan
_ALIGNMENT = 16

# An fk_linear_args, which takes ctypes several times as long to fill.
_pack_args = binary.Struct("PPPPqqi0P").pack
# ctypes is slow to convert declared arguments, so the stream comes ready and the rest need nothing.
_as_pointer = lru_cache(c_void_p.from_param)


# Takes x, an fk_weight and a bias. Gives y, or None for operands other than those it was made for.
_Call = Callable[[Array, bytes, Array | None], Array | None]


class _Plan:
    """What the weights of one layout on one device have in common. It holds no tensor."""

    def __init__(self, layout: Layout, buffers: Buffers) -> None:
        values = buffers[0]
        self.n, self.k, self.device = layout.n, layout.k, values.get_device()
        # For each type of x, its code and the most rows to fuse.
        self.dtypes = {
            dtype_for(values, name): (DTYPES[name], _gpu.most_fused_rows(layout, name, self.device))
            for name in HALF
            if layout.gpu_takes(name) and layout.can_be_fused(name)
        }
        # The workspace grows in proportion to the rows. One row alone may need none.
        two_rows = struct(layout, buffers), LinearArgs(m=2, ldx=layout.k)
        self.workspace_row_bytes = ops().fk_gpu_workspace_size(*two_rows) // 2
        self.latest: _Call = lambda x, weight, bias: None
        self.calls: dict[tuple[Any, Sizes], _Call] = {}  # by the type and shape of x

    def run_another(self, x: Array, weight: bytes, bias: Array | None) -> Array | None:
        """For an x unlike the latest."""
        call = self.calls.get(key := (x.dtype, x.shape))
        if call is None or (y := call(x, weight, bias)) is None:
            if (call := self._new_call(x)) is None:
                return None
            if len(self.calls) >= _MAX_CALLS:
                self.calls.clear()
            self.calls[key] = call
            y = call(x, weight, bias)
        self.latest = call
        return y

    def _new_call(self, like: Array) -> _Call | None:
        """A closure, because its variables are quicker to read than attributes."""
        n, k, device, dtype = self.n, self.k, self.device, like.dtype
        code, most_rows = self.dtypes.get(dtype, (0, 0))
        rows, shape, strides = _result_of(like.shape, n, k)
        plain = like.get_device() == device and like.is_contiguous() and not like.is_neg()
        if not (plain and 0 < rows <= most_rows):
            return None
        torch, launch, size = sys.modules["torch"], _launcher(), rows * self.workspace_row_bytes
        # The calls that torch.compile's own code makes: the public ones take microseconds longer.
        guards = torch._C._dynamo.guards
        # Compares the type, device, shape and strides, and the flag of a lazy negation.
        fits = guards.TensorGuards(like, dynamic_dims_sizes=None, dynamic_dims_strides=None).check
        allocate_here = guards._empty_strided_cuda  # on the current device
        current_stream, current_device = (
            torch._C._cuda_getCurrentRawStream,
            torch._C._cuda_getDevice,
        )
        only_device = torch.cuda.device_count() == 1

        def call(x: Array, weight: bytes, bias: Array | None) -> Array | None:
            if not fits(x) or (address := x.data_ptr()) % _ALIGNMENT:
                return None
            if bias is not None and not _is_plain_bias(bias, n, dtype, device):
                return None
            is_current = only_device or current_device() == device
            allocate = allocate_here if is_current else partial(_allocate_beside, x)
            y = allocate(shape, strides, dtype)
            # torch reuses a freed block only in stream order, so this may go once enqueued.
            workspace = allocate((size,), (1,), torch.uint8) if size else None
            args = _pack_args(
                address,
                0 if bias is None else bias.data_ptr(),
                y.data_ptr(),
                0 if workspace is None else workspace.data_ptr(),
                rows,
                k,
                code,
            )
            if status := launch(weight, args, device, _as_pointer(current_stream(device))):
                check(status)
            return y

        return call


# By header and device.
_plans: dict[tuple[str, int], _Plan] = {}
# Each fk_weight, by header and addresses, so a weight that has been moved or replaced gets another.
_weights: dict[tuple[Any, ...], tuple[bytes, _Plan]] = {}


def run_on_tensor(x: Array, header: str, buffers: Buffers, bias: Array | None) -> Array:
    values, meta, scales, zeros = buffers
    try:
        key = (
            header,
            values.data_ptr(),
            meta is None or meta.data_ptr(),
            scales is None or scales.data_ptr(),
            zeros is None or zeros.data_ptr(),
        )
        if known := _weights.get(key) or (x.is_cuda and _add_weight(key, buffers)):
            weight, plan = known
            if (y := plan.latest(x, weight, bias)) is not None:
                return y
            if (y := plan.run_another(x, weight, bias)) is not None:
                return y
    except KernelError:
        raise
    except (AttributeError, RuntimeError):  # a NumPy array, or a sparse or nested tensor
        pass
    return run_linear(x, parse_header(header), buffers, bias)


def _result_of(x_shape: Sizes, n: int, k: int) -> tuple[int, Sizes, Sizes]:
    """The rows, shape and strides of y. No rows if x does not fit the weight."""
    shape = (*x_shape[:-1], n)
    strides = tuple(math.prod(shape[i + 1 :]) for i in range(len(shape)))
    return math.prod(shape[:-1]) if x_shape[-1:] == (k,) else 0, shape, strides


def _allocate_beside(x: Array, shape: Sizes, strides: Sizes, dtype: Any) -> Array:
    return x.new_empty_strided(shape, strides, dtype=dtype)


def _is_plain_bias(bias: Array, n: int, dtype: Any, device: int) -> bool:
    fits = bias.dtype is dtype and bias.shape == (n,) and bias.get_device() == device
    return bool(fits and bias.is_contiguous() and not bias.is_neg())


def _add_weight(key: tuple[Any, ...], buffers: Buffers) -> tuple[bytes, _Plan] | None:
    layout, values = parse_header(key[0]), buffers[0]
    checked = checked_buffers(layout, buffers)
    copied = any(ours is not theirs for ours, theirs in zip(checked, buffers, strict=True))
    if copied or not (is_tensor(values) and values.is_cuda):
        return None
    if len(_weights) >= _MAX_WEIGHTS:
        forget()
    kind = key[0], values.get_device()
    plan = _plans[kind] = _plans.get(kind) or _Plan(layout, buffers)
    known = _weights[key] = bytes(struct(layout, buffers)), plan
    return known


def forget() -> None:
    _weights.clear()
    _plans.clear()


@cache
def _launcher() -> Callable[..., int]:
    """fk_gpu_linear with no declared arguments. It takes its structs as bytes."""
    return ops()["fk_gpu_linear"]
