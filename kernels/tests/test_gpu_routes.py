"""The Python side of a GPU product, with CPU tensors and the CPU kernels standing in for a GPU.

This checks the choice of route and what each is given. It says nothing about the GPU's kernels.
"""

import ctypes
import importlib
import itertools
from types import SimpleNamespace

import pytest
import torch

F16, BF16, INT4, INT4_SPARSE = 0, 1, 3, 4


@pytest.fixture
def calls(fk, monkeypatch):
    """Makes every tensor pass for a GPU's. Gives the native calls that follow."""
    importlib.import_module(f"{fk.__name__}._shortcut")
    library, made, guards = fk._abi.ops(), [], torch._C._dynamo.guards

    def require_dtype(weight, dtype):
        mixed = weight.format in (INT4, INT4_SPARSE) and dtype == BF16
        assert dtype == weight.dtype or (dtype in (F16, BF16) and (mixed or weight.dtype > BF16))

    def linear(weight, args, device, stream):
        require_dtype(weight, args.dtype)
        assert args.workspace or not args.m
        made.append("fused")
        return library.fk_cpu_linear(weight, args, 1)

    def linear_from_bytes(weight, args, *queue):
        made.append("shortcut")
        assert len(args) == ctypes.sizeof(fk._abi.LinearArgs)
        structs = fk._abi.Weight.from_buffer_copy(weight), fk._abi.LinearArgs.from_buffer_copy(args)
        return linear(*structs, *queue)

    def unpack(weight, dense, dtype, device, stream):
        require_dtype(weight, dtype)
        made.append("unpack")
        return library.fk_cpu_unpack(weight, dense, dtype, 1)

    gpu = SimpleNamespace(
        fk_gpu_linear=linear,
        fk_gpu_unpack=unpack,
        fk_gpu_workspace_size=lambda weight, args: 16 * args.m,
        fk_gpu_pack=lambda *arguments: library.fk_cpu_pack(*arguments[:4], 1),
    )
    for owner, name, value in [
        (torch.Tensor, "is_cpu", False),
        (torch.Tensor, "is_cuda", True),
        (torch.Tensor, "get_device", lambda tensor: 0),
        (torch._C, "_cuda_getCurrentRawStream", lambda device: 0),
        (torch._C, "_cuda_getDevice", lambda: 0),
        (guards, "_empty_strided_cuda", guards._empty_strided_cpu),
        (fk._gpu, "ops", lambda: gpu),
        (fk._gpu, "prune", fk._cpu.prune),
        (fk._gpu, "route", lambda name: None),
        (fk._gpu, "target", lambda device: "sm_80"),
        (fk._shortcut, "ops", lambda: gpu),
        (fk._shortcut, "_launcher", lambda: linear_from_bytes),
        (fk._shortcut, "_plans", {}),
        (fk._shortcut, "_weights", {}),
    ]:
        monkeypatch.setattr(owner, name, value, raising=False)
    torch.manual_seed(0)
    return made


def dense_of(fk, weight):
    return fk._cpu.unpack(weight._struct(), weight.data, "float32")


def routes_of(fk, calls, x, weight, bias=None):
    """The calls that the product makes, once its result is found right."""
    calls.clear()
    y = fk.linear(x, weight, bias)
    expected = x.double() @ dense_of(fk, weight).double().T + (0 if bias is None else bias)
    assert (y.dtype, y.shape) == (x.dtype, expected.shape)
    assert (y - expected).norm() <= 1.5e-2 * expected.norm()
    return list(calls)


@pytest.mark.parametrize("x_dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("m", [1, 300])
def test_every_pairing_of_types(fk, calls, pack, dtype, x_dtype, m):
    weight = pack(torch.randn(21, 300).to(getattr(torch, dtype)))
    x, bias = torch.randn(m, 300).to(x_dtype), torch.randn(21).to(x_dtype)
    last = routes_of(fk, calls, x, weight, bias)[-1]
    assert last == ("fused" if m == 1 or weight.format == "int2" else "unpack")
    assert torch.equal(weight.to_dense("float32"), dense_of(fk, weight))


@pytest.mark.parametrize(
    ("view", "shortcut"),
    [
        (lambda a: a[:4], True),
        (lambda a: a[0], True),
        (lambda a: a.view(2, 4, 128), True),
        (lambda a: a[::2], False),
        (lambda a: a[:0], False),
        (lambda a: a.view(-1)[1:129], False),
        (lambda a: a._neg_view(), False),
    ],
)
def test_only_a_plain_x_takes_the_shortcut(fk, calls, view, shortcut):
    weight, x = fk.quantize(torch.randn(21, 128)), view(torch.randn(8, 128).half())
    fk.linear(torch.ones_like(x, memory_format=torch.contiguous_format), weight)  # is remembered
    assert ("shortcut" in routes_of(fk, calls, x, weight)) == shortcut
    assert routes_of(fk, calls, x, weight, torch.randn(42).half()[::2]) == ["fused"]


def test_the_shortcut_mistakes_no_call_for_the_one_before(fk, calls):
    weights = [fk.quantize(torch.randn(21, 128)) for _ in range(2)]
    shapes, dtypes = [(4,), (4,), (5,), (1, 5), (5, 1), ()], [torch.float16, torch.bfloat16]
    kinds = [*itertools.product(shapes, dtypes), *itertools.product(shapes, dtypes[:1])]
    for (shape, dtype), weight in itertools.product(kinds, weights):
        x = torch.randn(*shape, 128, dtype=dtype)
        assert routes_of(fk, calls, x, weight) == ["shortcut", "fused"]


@pytest.mark.parametrize("current_device", [0, 1])
def test_the_shortcut_allocates_on_the_device_of_x(fk, calls, monkeypatch, current_device):
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: current_device)
    if current_device:
        monkeypatch.setattr(torch._C._dynamo.guards, "_empty_strided_cuda", pytest.fail)
    weight, x = fk.quantize(torch.randn(21, 128)), torch.randn(2, 1, 3, 128).half()
    assert "shortcut" in routes_of(fk, calls, x, weight)
    assert fk.linear(x, weight).stride() == (63, 63, 21, 1)


@pytest.mark.parametrize(
    ("x", "bias", "message"),
    [
        (torch.ones(2, 64).half(), None, "weight needs"),
        (torch.ones(()).half(), None, "weight needs"),
        (torch.ones(128), None, "x is float32"),
        (torch.eye(128).half().to_sparse(), None, "ordinary dense tensor"),
        (torch.ones(128).half(), torch.ones(1).half(), "bias must have shape"),
        (torch.ones(128).half(), torch.ones(21), "bias is float32"),
        (torch.ones(128).half(), [1.0] * 21, "not list"),
    ],
)
def test_the_shortcut_lets_no_bad_operand_through(fk, calls, x, bias, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fk.linear(x, fk.quantize(torch.randn(21, 128)), bias)


@pytest.mark.parametrize(("size", "x_size"), [(1e-8, 1e4), (1e5, 1e-3)])
def test_fp8_beyond_float16_is_not_unpacked_to_it(fk, calls, size, x_size):
    weight, x = fk.quantize(torch.randn(21, 128) * size, bits=8), torch.randn(300, 128) * x_size
    assert routes_of(fk, calls, x.half(), weight)[-1] == "fused"
    assert routes_of(fk, calls, x.bfloat16(), weight) == ["unpack"]


@pytest.mark.parametrize("m", [1, 300])
def test_int4_beyond_float16_is_multiplied_in_float32(fk, calls, m):
    scales = torch.full((16, 1), 8400.0).half()
    weight = fk.from_compressed_tensors(torch.zeros(16, 16, dtype=torch.int32), scales)
    assert routes_of(fk, calls, (torch.randn(m, 128) / 100).half(), weight) == ["unpack"]


def test_the_dense_product_sums_in_float32_and_leaves_torchs_setting(fk, calls, monkeypatch):
    settings, seen, mm = torch.backends.cuda.matmul, [], torch.mm

    def record(*arguments, **options):
        seen.append(settings.allow_fp16_reduced_precision_reduction)
        return mm(*arguments, **options)

    monkeypatch.setattr(torch, "mm", record)
    routes_of(fk, calls, torch.randn(300, 32).half(), fk.swizzle(torch.randn(16, 32).half()))
    assert (seen, settings.allow_fp16_reduced_precision_reduction) == ([False], True)


def test_gfx90a_keeps_subnormals_out_of_the_vendors_float16_product(fk, calls, monkeypatch):
    mm = torch.mm
    monkeypatch.setattr(torch, "mm", lambda x, w, out: mm(x * (x.abs() >= 2**-14), w, out=out))
    weight, x = fk.swizzle(torch.randn(16, 32).half()), (torch.randn(300, 32) * 1e-5).half()
    assert not fk.linear(x, weight).any()
    monkeypatch.setattr(fk._gpu, "target", lambda device: "gfx90a")
    for bias in None, torch.randn(16).half():
        assert routes_of(fk, calls, x, weight, bias) == ["unpack"]
