"""A linear layer with a packed weight."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from .._buffers import in_bfloat16
from .._layout import ARRAY_NAMES, Layout, parse_header
from .._weight import PackedWeight, check_permutation
from . import swizzle_tensor  # noqa: F401  It lets torch.load read packed weights.
from .dispatch import multiply_as_layer

BUFFER_NAMES = (*ARRAY_NAMES, "order")
HEADER_KEY = "_extra_state"  # torch's key for the result of get_extra_state


class PackedLinear(nn.Module):
    """nn.Linear with a frozen, packed weight."""

    def __init__(self, weight: PackedWeight, bias: Tensor | None = None) -> None:
        super().__init__()
        if not isinstance(weight, PackedWeight):
            raise TypeError(f"the weight must be a PackedWeight, not {type(weight).__name__}")
        self.out_features, self.in_features = weight.shape
        self._hold(weight._map(_as_tensor))
        if not (bias is None or isinstance(bias, nn.Parameter)):
            bias = nn.Parameter(_as_tensor(bias), requires_grad=False)
        self.register_parameter("bias", bias)

    @property
    def weight(self) -> PackedWeight:
        layout = parse_header(self._header)
        return PackedWeight(layout, self._packed_buffers(), self._buffers.get("order"))

    def forward(self, x: Tensor) -> Any:
        held = self._buffers
        buffers = held["values"], held["meta"], held["scales"], held["zeros"]
        return multiply_as_layer(x, self._header, buffers, held["order"], self._parameters["bias"])

    def extra_repr(self) -> str:
        return (
            f"in_features={self.in_features}, out_features={self.out_features}, "
            f"bias={self.bias is not None}, format={parse_header(self._header).format}"
        )

    def get_extra_state(self) -> Tensor:
        # A tensor, because safetensors stores nothing else.
        return torch.tensor(list(self._header.encode()), dtype=torch.uint8, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        """Nothing to set: _load_from_state_dict has taken the header."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        self._hold(self.weight)

    def _hold(self, weight: PackedWeight) -> None:
        self._header = weight._header
        for name, buffer in zip(BUFFER_NAMES, (*weight._buffers, weight._order), strict=True):
            self.register_buffer(name, buffer)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """The buffers are bytes, which casts leave alone. float16 values follow one to bfloat16,
        since a GPU would otherwise have to round them in every call."""
        layout, buffers = parse_header(self._header), self._packed_buffers()
        if layout.stored_dtype == "float16" and not layout.scaled:
            probe = self.get_buffer("values").new_empty(0, dtype=torch.float16)
            if fn(probe).dtype == torch.bfloat16:
                self._hold(PackedWeight(*in_bfloat16(layout, buffers)))
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # A lenient loader would leave a dense layer's missing weight random. One of the wrong
        # shape stops it.
        destination[prefix + "weight"] = torch.zeros(1, dtype=torch.uint8, device="cpu")

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        name = prefix.rstrip(".")
        if (dense := state.pop(prefix + "weight", None)) is not None and dense.ndim > 1:
            raise ValueError(f"layer {name!r} was saved dense; load it first, and then convert")
        if any(prefix + key in state for key in (*BUFFER_NAMES, HEADER_KEY)):
            layout = self._checked_saved_layout(state.get(prefix + HEADER_KEY), name)
            *buffers, order = (state.get(prefix + key) for key in BUFFER_NAMES)
            self._header = PackedWeight(layout, buffers, order)._header
            check_permutation(order)
        super()._load_from_state_dict(state, prefix, *arguments)

    def _checked_saved_layout(self, saved: Tensor | None, name: str) -> Layout:
        layout, own = read_header(saved), parse_header(self._header)
        # Quantising chooses these by the data, which this layer has yet to see.
        stored = layout.stored_dtype if own.scaled and own.format == layout.format else None
        expected = replace(
            own, stored_dtype=stored or own.stored_dtype, safe_dtypes=layout.safe_dtypes
        )
        if layout != expected:
            raise ValueError(
                f"layer {name!r} was saved as [{layout.header}], but is [{self._header}]; "
                "convert the model in the same way before loading"
            )
        return layout

    def _packed_buffers(self) -> list[Tensor | None]:
        return [self._buffers[name] for name in ARRAY_NAMES]


def read_header(saved: Tensor | None) -> Layout:
    return parse_header("" if saved is None else bytes(saved.tolist()).decode(errors="replace"))


def _as_tensor(array: Any) -> Tensor:
    # as_tensor would move a tensor to the default device, which may be meta.
    return array if isinstance(array, Tensor) else torch.from_numpy(array)
