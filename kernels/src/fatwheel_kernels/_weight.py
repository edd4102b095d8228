"""PackedWeight: a layout and its buffers."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from . import _abi, _arrays
from ._arrays import FLOAT, Array, device_name, dtype_name, is_meta
from ._buffers import Buffers, checked_buffers, struct, unpack
from ._dispatch import multiply_for
from ._layout import ARRAY_NAMES, FORMATS, Layout, parse_header
from ._ranges import safe_dtypes


class PackedWeight:
    """An N x K weight in a packed format, held in NumPy arrays or torch tensors.

    Made by swizzle, compress_2_4, quantize, ternarize, the from_* importers and load.
    """

    def __init__(self, layout: Layout, buffers: Buffers, order: Array | None = None) -> None:
        # Plain bytes, so that no cast of a model or lack of a NumPy type can change them.
        self._buffers = checked_buffers(layout, buffers)
        # The column of the matrix that each stored column is.
        self._order = _checked_order(layout, order, buffers[0])
        if layout.scaled and layout.safe_dtypes is None and not is_meta(buffers[0]):
            layout = replace(layout, safe_dtypes=safe_dtypes(layout, self._buffers))
        self._layout = layout
        self._header = layout.header
        self._multiply = multiply_for(buffers[0])

    @property
    def format(self) -> str:
        """One of swizzle, fp8, sparse, int4, int4_sparse and int2."""
        return self._layout.format

    @property
    def shape(self) -> tuple[int, int]:
        return self._layout.n, self._layout.k

    @property
    def dtype(self) -> str:
        """The name of the type that to_dense gives by default."""
        return self._layout.dense_dtype

    @property
    def device(self) -> str:
        return device_name(self._buffers[0])

    @property
    def nbytes(self) -> int:
        """The size of the values, positions and scales together."""
        return sum(self._layout.sizes) + (0 if self._order is None else int(self._order.nbytes))

    @property
    def data(self) -> Array:
        """The flat buffer of values: in their own type if they have 8 or 16 bits, else as bytes."""
        values, bits = self._buffers[0], FORMATS[self.format].bits
        if bits < 8:
            return values
        try:
            return values.view(_arrays.dtype_for(values, self._layout.stored_dtype))
        except TypeError:
            return values.view(f"uint{bits}")

    def to_dense(self, dtype: Any = None) -> Array:
        """The N x K matrix that this weight stands for, on the same device."""
        name = self.dtype if dtype is None else dtype_name(dtype)
        if name not in (*FLOAT, self.dtype):
            raise TypeError(f"a weight unpacks to {' or '.join(FLOAT)}, not {name}")
        dense = unpack(self._layout, self._buffers, name)
        return dense if self._order is None else dense[:, self._order.argsort()]

    def to(self, device: Any) -> "PackedWeight":
        """This weight on a torch device. One held in NumPy arrays stays so for "cpu"."""
        if isinstance(self._buffers[0], np.ndarray) and device == "cpu":
            return self
        return self._map(lambda buffer: _arrays.to_torch(buffer, device))

    def __repr__(self) -> str:
        return (
            f"PackedWeight(format={self.format!r}, shape={self.shape}, dtype={self.dtype!r}, "
            f"device={self.device!r})"
        )

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Serves F.linear. Its presence also keeps torch's fused layers off a packed weight."""
        if function is not sys.modules["torch"].nn.functional.linear:
            return NotImplemented
        named = dict(zip(("input", "weight", "bias"), args, strict=False), **(kwargs or {}))
        x, weight, bias = named["input"], named["weight"], named.get("bias")
        if not isinstance(weight, PackedWeight):
            return NotImplemented
        from ._torch.dispatch import multiply_as_layer

        return multiply_as_layer(x, weight._header, weight._buffers, weight._order, bias)

    def __getstate__(self) -> dict[str, Any]:
        arrays = dict(zip(ARRAY_NAMES, self._buffers, strict=True))
        return {"header": self._header, **arrays, "order": self._order}

    def __setstate__(self, state: dict[str, Any]) -> None:
        layout = parse_header(state.get("header", ""))
        buffers = [state.get(name) for name in ARRAY_NAMES]
        PackedWeight.__init__(self, layout, buffers, state.get("order"))
        check_permutation(self._order)

    def _map(self, function: Callable[[Array], Array]) -> "PackedWeight":
        *buffers, order = (
            None if array is None else function(array) for array in (*self._buffers, self._order)
        )
        return PackedWeight(self._layout, buffers, order)

    def _struct(self) -> _abi.Weight:
        return struct(self._layout, self._buffers)


def _checked_order(layout: Layout, order: Array | None, values: Array) -> Array | None:
    if order is None and not layout.reordered:
        return None
    if order is None or order.shape != (layout.k,) or dtype_name(order.dtype) != "int32":
        raise ValueError(f"the packed weight is damaged: its order must be {layout.k} int32")
    if not layout.reordered or device_name(order) != device_name(values):
        raise ValueError("the packed weight is damaged: its order belongs to another weight")
    return order


def check_permutation(order: Array | None) -> None:
    """Reads the data, so it is done on loading, not whenever a weight is put together."""
    if order is None or is_meta(order):
        return
    if not np.array_equal(np.sort(_arrays.to_numpy(order)), np.arange(len(order))):
        raise ValueError("the packed weight is damaged: its order does not name each column once")
