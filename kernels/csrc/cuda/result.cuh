// Turns a block's sums into y, through the shared memory that the ring has left.
#pragma once

#include "rows.cuh"
#include "step.cuh"

namespace fk::cuda {

// Barrier 0 is __syncthreads, and each team has one of those that follow.
constexpr int kResultBarrier = 1 + kMaxTeams;

template <class Op, int kBatches>
using Sums = typename Op::Sum[kWarpPanels][kBatches][4];

FK_DEVICE float bias_of(const Problem& p, int n) {
  return p.bias && n < p.w.n ? to_float(p.bias[n], p.dtype) : 0.f;
}

// Going through shared memory adds up the teams in a fixed order and makes the stores contiguous.
template <class Op, int kBatches>
FK_DEVICE void write_result(const Problem& p, const Tiling& t, const Warp& warp,
                            typename Op::Sum* shared, const Sums<Op, kBatches>& sums) {
  const int threads = t.row_warps * t.teams * kLanes;
  const int stride = partial_sum_stride(t.row_warps), team_stride = kBatches * kBatchRows * stride;
  const int column = warp.row * kWarpRows + lane(), n = warp.first_panel * kPanelRows + column;
  const float bias = bias_of(p, n), scale = Op::row_scale(p, min(n, static_cast<int>(p.w.n) - 1));
  auto* mine = shared + warp.team * team_stride + lane() % 4 * 2 * stride + warp.row * kWarpRows +
               lane() / 4;
  sync_threads(kResultBarrier, threads);
#pragma unroll
  for (int panel = 0; panel < kWarpPanels; ++panel)
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch)
#pragma unroll
      for (int i = 0; i < 4; ++i)
        mine[(batch * kBatchRows + i % 2) * stride + panel * kPanelRows + i / 2 * 8] =
            sums[panel][batch][i];
  sync_threads(kResultBarrier, threads);

  // Lanes past the end stay: racecheck loses sight of the barrier if they leave right after it.
#pragma unroll 2
  for (int row = warp.team; row < warp.x_rows; row += t.teams) {
    typename Op::Sum sum = 0;
#pragma unroll
    for (int team = 0; team < kMaxTeams; ++team)
      if (team < t.teams) sum += shared[team * team_stride + row * stride + column];
    const int m = warp.first_m + row;
    if (n < p.w.n)
      p.y[m * p.w.n + n] =
          from_float(Op::template finish<kBatches>(p, sum, m, scale) + bias, Op::dtype(p));
  }
}

}  // namespace fk::cuda
