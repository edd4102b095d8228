"""Times a GPU wheel of fatwheel-kernels beside dense fp16 and torch's own packed products.

Prints Markdown tables. Needs torch and a GPU. Exits 1 if a target is missed.
"""

import argparse
import copy
import math
import random
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from gpu_wheel import FORMATS, capture, installed, normal, pack
from torch import Tensor
from torch.nn import functional

Shape = tuple[int, int, int]  # M, N, K
Times = dict[Shape, dict[str, float]]  # microseconds a call

DECODE_SHAPES = [(m, n, 8192) for n in (28672, 8192) for m in (1, 16)]
BATCH_SHAPES = [(m, 8192, 8192) for m in (64, 128, 256, 512, 1024, 2048, 4096)]
# Row counts between those fill tiles less well, and one past a round number is the worst.
SCAN_ROWS = {*range(64, 256, 16), *range(64, 1024, 32), *range(1024, 4096, 128)}
SCAN_ROWS |= {*range(65, 1024, 64), *range(1025, 4096, 128)}
SCAN_ROWS -= {m for m, _, _ in BATCH_SHAPES}
LARGEST_SHAPE = (4096, 28672, 8192)
EAGER_SHAPE = (1, 4096, 4096)
BERT_LAYERS = [(768, 768), (3072, 768), (768, 3072)]
BERT_SHAPES = [(m, n, k) for n, k in BERT_LAYERS for m in (16, 128, 4096)]

DECODE_TARGETS = {"swizzle": 1.0, "sparse": 1.5, "int4": 3.0, "int4_sparse": 3.7, "int2": 5.0}
BATCH_TARGETS = dict.fromkeys(FORMATS, 0.9)
TARGETS: dict[Shape, dict[str, float]] = {
    (1, 28672, 8192): DECODE_TARGETS,
    (16, 28672, 8192): DECODE_TARGETS,
    **dict.fromkeys((*BATCH_SHAPES, LARGEST_SHAPE), BATCH_TARGETS),
}
EAGER_TARGETS = {EAGER_SHAPE: dict.fromkeys(FORMATS, 1.0) | {"int4": 2.0}}
HOST_TARGET = 0.8  # of nn.Linear's time
LEVEL = 0.97  # of a peer's speed
HOST_ROUNDS = 2  # times as many where the host is the limit, since its speed wanders
HOST_CALLS = 300  # too few to fill the launch queue, so the host never waits

DENSE = "dense fp16"
# A cache need not evict in order, so the copies of a weight exceed it many times over.
CACHE_MULTIPLE = 32
MAX_COPIES = 256
ROUND_MICROSECONDS = 5000


@dataclass
class Contender:
    weights: list[Any]
    multiply: Callable[[Tensor, Any], Any]
    adapt: Callable[[Tensor], Tensor] = lambda x: x  # not timed

    def work(self, x: Tensor, copies: int) -> Callable[[], None]:
        x = self.adapt(x)

        def run() -> None:
            for weight in self.weights[:copies]:
                self.multiply(x, weight)

        return run


def rotation(make: Callable[[], Any], weight_bytes: float) -> list[Any]:
    cache = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    return [
        make() for _ in range(min(math.ceil(CACHE_MULTIPLE * cache / weight_bytes), MAX_COPIES))
    ]


def padded_to(rows: int, x: Tensor) -> Tensor:
    return functional.pad(x, (0, 0, 0, -len(x) % rows))


def torch_sparse(fk: Any, w: Tensor) -> Contender:
    make = partial(torch.sparse.to_sparse_semi_structured, fk.prune_2_4(w))
    return Contender(rotation(make, w.nbytes * 9 / 16), functional.linear, partial(padded_to, 8))


def torch_int4(fk: Any, w: Tensor) -> Contender:
    n, k = w.shape

    def make() -> tuple[Tensor, int, Tensor]:
        codes = torch.randint(256, (n, k // 2), dtype=torch.uint8, device="cuda")
        groups = normal(k // 128, n, 2, dtype=torch.bfloat16)
        return torch._convert_weight_to_int4pack(codes, 8), 128, groups

    def multiply(x: Tensor, weight: tuple[Tensor, int, Tensor]) -> Tensor:
        return torch._weight_int4pack_mm(x, *weight)

    return Contender(rotation(make, w.nbytes / 4), multiply, Tensor.bfloat16)


def torch_int8(fk: Any, w: Tensor) -> Contender:
    weights = rotation(lambda: (w * 30).to(torch.int8).T, w.nbytes / 2)
    return Contender(weights, torch._int_mm, lambda x: (padded_to(32, x) * 30).to(torch.int8))


PEERS = {"torch 2:4": torch_sparse, "torch int4": torch_int4, "torch int8": torch_int8}


def contender(fk: Any, name: str, w: Tensor) -> Contender:
    if name == DENSE:
        return Contender(rotation(w.clone, w.nbytes), functional.linear)
    if name in PEERS:
        return PEERS[name](fk, w)
    weight = pack(fk, name, w)
    return Contender(rotation(partial(copy.deepcopy, weight), weight.nbytes), fk.linear)


def microseconds(work: Callable[[], None], repeats: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1e6 / repeats


def replay(graph: torch.cuda.CUDAGraph, owner_of_inputs: object) -> None:
    """A graph does not keep the tensors that it reads alive."""
    graph.replay()


def timer(entrant: Contender, x: Tensor, graphed: bool) -> Callable[[], float]:
    """Gives microseconds a call. Every contender's turn is about as long, so that at the power
    limit none has more time than another to move the clock."""

    def prepared(calls: int) -> Callable[[], None]:
        work = entrant.work(x, calls)
        return partial(replay, capture(work)[0], work) if graphed else work

    entrant.work(x, 1)()
    calls = min(math.ceil(ROUND_MICROSECONDS / microseconds(prepared(1), 3)), len(entrant.weights))
    work = prepared(calls)
    work()  # a graph's first replay also uploads it
    repeats = max(round(ROUND_MICROSECONDS / microseconds(work, 1)), 1)
    return lambda: microseconds(work, repeats) / calls


def medians(timers: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """The contenders take turns, so that drift touches all alike. Their order changes, since the
    power that one draws sets the clock that the next starts with."""
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for number in range(rounds):
        for name in random.Random(number).sample(list(timers), len(timers)):
            samples[name].append(timers[name]())
    return {name: statistics.median(times) for name, times in samples.items()}


def measure(
    fk: Any, names: Sequence[str], shapes: Sequence[Shape], rounds: int, graphed: bool = True
) -> Times:
    times: Times = {}
    for layer in dict.fromkeys(shape[1:] for shape in shapes):
        w = normal(*layer)
        entrants = {name: contender(fk, name, w) for name in (DENSE, *names)}
        for shape in (shape for shape in shapes if shape[1:] == layer):
            x = normal(shape[0], shape[2])
            timers = {name: timer(entrant, x, graphed) for name, entrant in entrants.items()}
            times[shape] = medians(timers, rounds)
    return times


def host_microseconds(layer: Callable[[Tensor], Any], x: Tensor) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(HOST_CALLS):
        layer(x)
    return (time.perf_counter() - start) * 1e6 / HOST_CALLS


def host_time_ratio(fk: Any, bias: bool, rounds: int) -> float:
    """The time that the host spends on a call of an int4 PackedLinear, over nn.Linear's."""
    m, n, k = EAGER_SHAPE
    dense = torch.nn.Linear(k, n, bias, device="cuda", dtype=torch.float16)
    layers, x = (dense, fk.convert(dense, fk.quantize)), normal(m, k)
    samples = [[host_microseconds(layer, x) for layer in layers] for _ in range(rounds)]
    theirs, ours = (float(statistics.median(times)) for times in zip(*samples, strict=True))
    print(f"Host time, bias={bias}: nn.Linear {theirs:.1f}, int4 {ours:.1f} ({ours / theirs:.2f}x)")
    return ours / theirs


def report(title: str, times: Times) -> None:
    names = list(next(iter(times.values())))
    print(f"\n{title}: microseconds a call (speed against dense)\n")
    print("| M, N, K |", " | ".join(names), "|\n|" + "---|" * (len(names) + 1))
    for shape, row in sorted(times.items(), key=lambda item: item[0][0]):
        cells = [f"{row[name]:.1f} ({row[DENSE] / row[name]:.2f}x)" for name in names[1:]]
        print(f"| {', '.join(map(str, shape))} | {row[DENSE]:.1f} |", " | ".join(cells), "|")


def missed_targets(times: Times, wanted: dict[Shape, dict[str, float]]) -> list[str]:
    return [
        f"MISSED {name} at {shape}: {gain:.2f}x, target {target:.2f}x"
        for shape, targets in wanted.items()
        for name, target in targets.items()
        if (gain := times[shape][DENSE] / times[shape][name]) < target
    ]


def scan(fk: Any, rows: Iterable[int], rounds: int) -> list[str]:
    times = measure(fk, FORMATS, [(m, 8192, 8192) for m in sorted(rows)], rounds)
    report("Other row counts, CUDA graphs", times)
    return missed_targets(times, dict.fromkeys(times, BATCH_TARGETS))


def everything(fk: Any, rounds: int) -> list[str]:
    """Gives the targets missed."""
    everyone = (*FORMATS, *PEERS)
    graphed = measure(fk, everyone, [*DECODE_SHAPES, *BATCH_SHAPES, LARGEST_SHAPE], rounds)
    report("CUDA graphs", graphed)
    square = graphed[BATCH_SHAPES[-1]]
    level = {BATCH_SHAPES[-1]: {"sparse": LEVEL * square[DENSE] / square["torch 2:4"]}}
    missed = missed_targets(graphed, TARGETS) + missed_targets(graphed, level)
    missed += scan(fk, SCAN_ROWS, rounds)
    eager = measure(fk, everyone, [EAGER_SHAPE], HOST_ROUNDS * rounds, graphed=False)
    eager |= measure(fk, everyone, DECODE_SHAPES, rounds, graphed=False)
    report("Eager", eager)
    missed += missed_targets(eager, EAGER_TARGETS)
    report("BERT layers, CUDA graphs", measure(fk, ("sparse", "torch 2:4"), BERT_SHAPES, rounds))
    print()
    host = max(host_time_ratio(fk, bias, HOST_ROUNDS * rounds) for bias in (False, True))
    if host > HOST_TARGET:
        missed.append(f"MISSED host time: {host:.2f}x, target {HOST_TARGET}x")
    return missed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("--rounds", type=int, default=31)
    parser.add_argument(
        "--rows", type=int, nargs="+", metavar="M", help="time only these, at 8192 x 8192"
    )
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "The PyTorch API of SparseSemiStructuredTensor")
    with installed(options.wheel) as fk, torch.no_grad():
        rows, rounds = options.rows, options.rounds
        missed = scan(fk, rows, rounds) if rows else everything(fk, rounds)
    print("", *missed or ["Every target is met."], sep="\n")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
