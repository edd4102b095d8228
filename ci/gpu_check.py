"""Installs a GPU wheel of fatwheel-kernels into a scratch folder and checks it against float64.

Needs torch and a GPU. Exits 1 if a check fails.
"""

import argparse
import ctypes
import itertools
import os
import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from gpu_wheel import FORMATS, capture, installed, normal, pack
from torch import Tensor

DTYPES = (torch.float16, torch.bfloat16)
INT4_OPTIONS: list[dict[str, Any]] = [
    {"group_size": size, "zero_point": zero_point}
    for size, zero_point in [(128, False), (128, True), (64, True), (32, False), (None, False)]
]

# M, N, K. Between them: every kind of block, ragged edges, a ring that wraps, several teams and row
# warps, and blocks that work through several tiles.
SHAPES = [
    (1, 1, 1),
    (5, 37, 515),
    (16, 100, 9000),
    (11, 13601, 2800),
    (33, 1500, 1088),
    (40, 17001, 1600),
    (1250, 900, 1800),
    (4200, 600, 130),
    (100, 4096, 1024),
    (4100, 40, 300),
]
LARGE_SHAPES = [
    (1, 28672, 1024),
    (16, 28672, 2200),
    (13, 9001, 4100),
    (129, 4099, 2048),
    (1100, 8200, 777),
    (250, 8192, 1000),
    (380, 8185, 1056),
    (2100, 8192, 1280),
]

SANITIZERS = ("memcheck", "racecheck", "synccheck")


def as_int8(x: Tensor) -> tuple[Tensor, Tensor]:
    largest = x.float().abs().amax(-1, keepdim=True).clamp(min=1e-5)
    scale = torch.full_like(largest, 127) / largest
    return (x.float() * scale).round(), scale


def assert_same(actual: Tensor, expected: Tensor) -> None:
    torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0, equal_nan=True)


def dense_of(weight: Any) -> Any:
    """From the CPU's decoder, which shares no code with the GPU's."""
    return weight.to("cpu").to_dense("float32").cuda().double()


def assert_product(
    y: Tensor, x: Tensor, weight: Any, bias: Tensor | None = None, dense: Any = None
) -> None:
    dense = dense_of(weight) if dense is None else dense
    inputs = x.double()
    if weight.format == "int2":
        codes, scale = as_int8(x)
        inputs = codes.double() / scale
    expected = inputs @ dense.T + (0 if bias is None else bias.double())
    # The result is rounded once. The dense route rounds each weight too, which adds random errors.
    spread = (inputs**2 @ dense.T**2).sqrt()
    allowed = torch.finfo(x.dtype).eps * (expected.abs() + 2 * spread) + 1e-7
    worst = ((y - expected).abs() / allowed).max().item()
    if y.shape != expected.shape or not worst <= 1:
        raise AssertionError(f"{weight}, x {tuple(x.shape)}: {worst:.3g} times the allowed error")


def every_weight(fk: Any, n: int, k: int) -> Iterator[tuple[Any, torch.dtype]]:
    for name, dtype in itertools.product(FORMATS, DTYPES):
        for options in INT4_OPTIONS if name.startswith("int4") else [{}]:
            yield pack(fk, name, normal(n, k, dtype=dtype), **options), dtype


def products(fk: Any, shapes: list[tuple[int, int, int]]) -> None:
    for m, n, k in shapes:
        for weight, dtype in every_weight(fk, n, k):
            x, bias = normal(m, k, dtype=dtype), normal(n, dtype=dtype)
            assert_product(fk.linear(x, weight, bias), x, weight, bias)


def ragged_products(fk: Any) -> None:
    products(fk, SHAPES)


def large_products(fk: Any) -> None:
    products(fk, LARGE_SHAPES)


def every_tile(fk: Any) -> None:
    """Row counts that take each height of Hopper's wide tiles, with two groups of warps and with
    three, and overlap the last tile. Only one of the widths lets the copy engine write y."""
    for n, step in (8184, 8), (8185, 40):
        for weight, dtype in every_weight(fk, n, 900):
            dense = dense_of(weight)
            for m in (*range(37, 700, step), 1001, 1290):
                x = normal(m, 900, dtype=dtype)
                assert_product(fk.linear(x, weight), x, weight, dense=dense)


def changing_shapes(fk: Any) -> None:
    """An eager call reuses what it worked out for an earlier x of that type and shape."""
    for name in FORMATS:
        weights = [pack(fk, name, normal(2048, 256)) for _ in range(2)]
        for shape in [(1,), (2,), (1, 2), (2, 1), (300,), ()] * 2:
            for weight, dtype in itertools.product(weights, DTYPES[: 1 + name.startswith("int")]):
                x = normal(*shape, 256, dtype=dtype)
                assert_product(fk.linear(x, weight), x, weight)


def dense_route(fk: Any) -> None:
    """What other GPUs do with many rows."""
    with mock.patch.dict(fk._gpu._MAX_FUSED_ROWS_BY_TARGET, clear=True):
        fk._shortcut.forget()
        products(fk, [(300, 100, 9000), (1250, 900, 1800)])
    fk._shortcut.forget()


def views_of_x(fk: Any) -> None:
    """The views lie among NaN, so reading past a row's end shows."""
    for name, k in itertools.product(FORMATS, (200, 320)):
        weight = pack(fk, name, normal(40, k))
        for start, stride in [(0, 328), (8, 336), (1, 328), (0, 323)]:
            x = torch.full((9, stride), torch.nan, device="cuda").half()[:, start : start + k]
            x.copy_(normal(9, k))
            assert_product(fk.linear(x, weight), x, weight)


def packing(fk: Any) -> None:
    """Few distinct values make ties for pruning to break."""
    for (_, n, k), dtype in itertools.product(SHAPES, DTYPES):
        w = normal(n, k + 3, dtype=dtype).round()[:, 3:]
        pruned = fk.prune_2_4(w)
        assert_same(pruned, fk.prune_2_4(w.cpu()))
        for packer, matrix in [(fk.swizzle, w), (fk.compress_2_4, pruned)]:
            assert_same(packer(matrix).data, packer(matrix.cpu()).data)
            assert_same(packer(matrix).to_dense(), matrix)
    try:
        fk.compress_2_4(normal(20, 70))
    except ValueError:
        return
    raise AssertionError("a dense matrix was accepted as 2:4")


def unpacking(fk: Any) -> None:
    for weight, dtype in every_weight(fk, 37, 515):
        assert_same(weight.to_dense(dtype), weight.to("cpu").to_dense(dtype))


def every_fp8_code(fk: Any) -> None:
    codes = torch.arange(256, dtype=torch.uint8)
    stored = torch.zeros(256, 70, dtype=torch.uint8).scatter(
        1, codes.long()[:, None] % 70, codes[:, None]
    )
    for variant, dtype in itertools.product((torch.float8_e4m3fn, torch.float8_e4m3fnuz), DTYPES):
        weight, values = fk.swizzle(stored.cuda().view(variant)), codes.view(variant).to(dtype)
        assert_same(weight.to_dense().view(torch.uint8), stored)
        assert_same(weight.to_dense(dtype).sum(1), values)
        assert_same(fk.linear(torch.ones(70, dtype=dtype, device="cuda"), weight), values)
        tall = fk.swizzle(stored.repeat(70, 1).cuda().view(variant))  # enough for wide blocks
        y = fk.linear(torch.ones(33, 70, dtype=dtype, device="cuda"), tall)
        assert_same(y, values.repeat(33, 70))


def exact_int2_sums(fk: Any) -> None:
    """Partial sums are too large for 16 bits, and cancel but for a remainder that fits them."""
    signs = torch.randint(2, (1, 2048), device="cuda") * 2.0 - 1
    w = torch.cat([signs, signs.roll(1)]).repeat(600, 1)
    for m in (1, 16, 32, 1000):
        x = (127 * signs).repeat(m, 1)
        x[:, 1024:] *= -1
        x[:, :8] -= signs[:, :8] * torch.randint(100, (m, 8), device="cuda")
        expected = (x.double() @ w.double().T).half()
        assert_same(fk.linear(x.half(), fk.ternarize(w.half())), expected)


def activation_quantization(fk: Any) -> None:
    """Python has no wrapper for this entry point."""
    m, k, ldq = 5, 1003, 1009
    for code, dtype in enumerate(DTYPES):
        x = normal(m, k, dtype=dtype)
        q, sx = x.new_ones((m, ldq), dtype=torch.int8), x.new_empty((m, 1), dtype=torch.float32)
        values = (x.data_ptr(), code, m, k, k, q.data_ptr(), ldq, sx.data_ptr(), x.get_device(), 0)
        fk._abi.check(fk._abi.ops().fk_gpu_quantize_rows(*map(ctypes.c_int64, values)))
        codes, scale = as_int8(x)
        assert_same(q.float(), torch.nn.functional.pad(codes, (0, ldq - k)))
        assert_same(sx, scale)


def chain(fk: Any, x: Tensor, weights: list[Any]) -> list[Tensor]:
    """Each kernel reads what the last one wrote, so one that starts too early goes wrong."""
    return list(itertools.accumulate(weights, fk.linear, initial=x))


def assert_chain(results: list[Tensor], weights: list[Any]) -> None:
    for (x, y), weight in zip(itertools.pairwise(results), weights, strict=True):
        assert_product(y, x, weight)


def square_weights(fk: Any) -> list[Any]:
    return [pack(fk, name, normal(2048, 2048) / 40) for name in (*FORMATS, "int2", "swizzle")]


def graphs(fk: Any) -> None:
    weights = square_weights(fk)
    for m in (1, 16, 1000, 2100):
        x = normal(m, 2048)
        chain(fk, x, weights)  # cuBLAS cannot set itself up during a capture
        graph, results = capture(lambda x=x: chain(fk, x, weights))  # type: ignore[misc]
        for _ in range(3):
            x.normal_()
            graph.replay()
            assert_chain(results, weights)


def side_stream(fk: Any) -> None:
    """The input is written late, so a kernel on any other stream would read it too soon."""
    weights, x, source = square_weights(fk), normal(4, 2048), normal(4, 2048)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
        torch.cuda._sleep(200_000_000)  # type: ignore[no-untyped-call]
        results = chain(fk, x.copy_(source), weights)
    torch.cuda.synchronize()
    assert_chain(results, weights)


def fresh_thread(fk: Any) -> None:
    weights = square_weights(fk)
    with ThreadPoolExecutor(1) as pool:
        assert_chain(pool.submit(chain, fk, normal(4, 2048), weights).result(), weights)


def compiled(fk: Any) -> None:
    weights = square_weights(fk)
    layers = [fk.PackedLinear(weight) for weight in weights]

    def forward(x: Tensor) -> list[Tensor]:
        results = [x]
        for layer in layers:
            results.append(layer(results[-1]))
        return results

    for mode in ("default", "reduce-overhead"):
        function = torch.compile(forward, fullgraph=True, mode=mode)
        for m in (3, 3, 3, 2100):
            assert_chain(function(normal(m, 2048)), weights)


Check = Callable[[Any], None]
QUICK: list[Check] = [
    ragged_products,
    views_of_x,
    packing,
    unpacking,
    every_fp8_code,
    exact_int2_sums,
    activation_quantization,
]
ALL: list[Check] = [
    *QUICK,
    large_products,
    every_tile,
    changing_shapes,
    dense_route,
    graphs,
    side_stream,
    fresh_thread,
    compiled,
]


def passes(check: Check, fk: Any) -> bool:
    try:
        check(fk)
        torch.cuda.synchronize()
    except Exception:
        print(f"FAILED {check.__name__}\n{traceback.format_exc()}", flush=True)
        return False
    print(f"ok     {check.__name__}", flush=True)
    return True


def sanitizers_pass(wheel: Path) -> bool:
    # Without torch's pool every tensor is an allocation of its own, whose bounds can be checked.
    environment = {**os.environ, "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    options = ["--error-exitcode=1", "--print-limit=10", "--kernel-name=kns=2fk4cuda"]

    def run(tool: str) -> bool:
        command = ["compute-sanitizer", f"--tool={tool}", *options, sys.executable, __file__]
        result = subprocess.run(
            [*command, "--quick", wheel], env=environment, capture_output=True, text=True
        )
        if result.returncode:
            print(f"FAILED {tool}\n{result.stdout}{result.stderr}", flush=True)
        else:
            print(f"ok     {tool}: {result.stdout.splitlines()[-1].strip('= ')}", flush=True)
        return result.returncode == 0

    # One at a time: together, their bookkeeping does not fit a GPU of 80 GB.
    results = [run(tool) for tool in SANITIZERS]
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--quick", action="store_true", help="small shapes, called eagerly")
    parser.add_argument(
        "--sanitize", action="store_true", help="repeat the quick checks under compute-sanitizer"
    )
    options = parser.parse_args()
    torch.manual_seed(0)
    with installed(options.wheel) as fk:
        results = [passes(check, fk) for check in (QUICK if options.quick else ALL)]
    if options.sanitize:
        results.append(sanitizers_pass(options.wheel))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
