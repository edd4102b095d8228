// The kernel for few rows of x, which every format shares: it streams W once, through a ring in
// shared memory. wide.cuh has the one for many rows.
//
// A format supplies an Op with:
//   kFormat, Sum                 its fk_format and accumulator type
//   kBatchStride                 the batches between one height of wide tile and the next
//   begin(p, first_n)            prepares for a warp's rows of W
//   multiply(p, step, sums)      adds one step's products to sums[panel][batch]
//   dtype(p)                     that of y, as a constant where it is one
//   row_scale(p, n)              what finish needs to know of row n of W
//   finish(p, sum, m, scale)     turns a whole sum into y[m][n], before the bias
#pragma once

#include "result.cuh"
#include "wide.cuh"

#if __CUDA_ARCH__ >= 900
#include "ring_hopper.cuh"
#else
#include "ring_ampere.cuh"
#endif

namespace fk::cuda {

// Blocks that run together cover a few blocks of x and many of W, so that both stay in L2.
FK_DEVICE Warp locate_warp(const Problem& p, const Tiling& t) {
  constexpr unsigned kBand = 8;
  const unsigned band = blockIdx.x / (kBand * t.row_blocks) * kBand;
  const unsigned within = blockIdx.x - band * t.row_blocks;
  const unsigned height = min(kBand, t.x_blocks - band);
  const int row_block = within / height, first_m = (band + within % height) * t.x_rows;
  // The shuffle shows the compiler that a warp's lanes agree, so it can use uniform registers.
  const int index = __shfl_sync(~0u, threadIdx.x / kLanes, 0);
  return {index % t.row_warps,
          index / t.row_warps,
          row_block,
          row_block * t.row_warps * kWarpPanels,
          first_m,
          min(p.m - first_m, t.x_rows)};
}

template <class Op, int kBatches, bool kJoint>
FK_DEVICE void multiply_block(const Problem& p, const Tiling& t, const TensorMaps& maps) {
  extern __shared__ __align__(1024) char shared[];
  const Warp warp = locate_warp(p, t);
  const uint32_t ring = shared_address(shared);
  Sums<Op, kBatches> sums = {};
  Step<Op::kFormat, kBatches, kJoint> step(t, warp, ring);
  Op op;
  const auto begin = [&] { op.begin(p, warp.first_panel * kPanelRows + warp.row * kWarpRows); };
  for_each_step<Op::kFormat>(p, t, maps, warp, ring, begin, [&](uint32_t slot_offset) {
    step.move_to(slot_offset);
    op.multiply(p, step, sums);
    if constexpr (kJoint) await_sums(sums);
  });
  write_result<Op, kBatches>(p, t, warp, reinterpret_cast<typename Op::Sum*>(shared), sums);
}

// Without wgmma a joint kernel is empty, and its bound of one warp tells the host so.
template <int kBatches, bool kJoint>
constexpr int kThreads =
    kHasWgmma || !kJoint ? (max_warps(kBatches) + kHasLoadingWarps) * kLanes : kLanes;

template <class Op, int kBatches, bool kJoint>
__global__ void __launch_bounds__((kThreads<kBatches, kJoint>), 1)
    matmul(const Problem p, const Tiling t, const __grid_constant__ TensorMaps maps) {
  if constexpr (kHasWgmma || !kJoint) multiply_block<Op, kBatches, kJoint>(p, t, maps);
}

template <class Op, int kBatches, bool kJoint = false>
Kernel kernel() {
  return {matmul<Op, kBatches, kJoint>, kBatches, kJoint};
}

// The lowest tiles wait for memory or for decoding, so a close fit gains little there.
template <class Op, int kNext = kMinBatches, int... kBatches>
fk_status multiply_wide(const Problem& p, cudaStream_t stream) {
  if constexpr (kNext <= kMaxBatches) {
    constexpr int kStride = kNext == kMinBatches ? 4 : Op::kBatchStride;
    return multiply_wide<Op, kNext + kStride, kBatches..., kNext>(p, stream);
  } else {
    return launch_best_matmul(kernel<Op, 4>(), {{wide_matmul<Op, kBatches>, kBatches}...}, p,
                              stream);
  }
}

template <class Op>
fk_status multiply(const Problem& p, cudaStream_t stream) {
  if (p.m <= kBatchRows) return launch_matmul(kernel<Op, 1>(), p, stream);
  if (p.m <= 2 * kBatchRows) {
    // Formats with more bits keep up with memory without wgmma.
    if constexpr (value_bits(Op::kFormat) <= 4) {
      return launch_better_matmul(kernel<Op, 2>(), kernel<Op, 2, true>(), p, stream);
    } else {
      return launch_matmul(kernel<Op, 2>(), p, stream);
    }
  }
  // The wide kernel has the hardware convert fp8, which knows only e4m3fn.
  if (p.m <= 4 * kBatchRows || p.w.dtype == FK_E4M3FNUZ)
    return launch_matmul(kernel<Op, 4>(), p, stream);
  return multiply_wide<Op>(p, stream);
}

template <template <class, int...> class Op, int... kOptions>
fk_status multiply(const Problem& p, cudaStream_t stream) {
  return p.dtype == FK_F16 ? multiply<Op<__half, kOptions...>>(p, stream)
                           : multiply<Op<__nv_bfloat16, kOptions...>>(p, stream);
}

// The base of an Op that sums in float32.
template <class T, int kFormatCode>
struct FloatOp {
  static constexpr int kFormat = kFormatCode;
  static constexpr int kBatchStride = 1;
  using Sum = float;
  FK_DEVICE void begin(const Problem&, int) {}
  static FK_DEVICE int dtype(const Problem&) { return kIsHalf<T> ? FK_F16 : FK_BF16; }
  static FK_DEVICE float row_scale(const Problem&, int) { return 1; }

  template <int kBatches>
  static FK_DEVICE float finish(const Problem&, float sum, int, float scale) {
    return sum * scale;
  }
};

}  // namespace fk::cuda
