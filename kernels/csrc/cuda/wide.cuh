// The kernel for many rows of x on sm_90a. It runs the Ops of matmul.cuh; see wide_tiling.cuh.
#pragma once

#include "wide_result.cuh"

namespace fk::cuda {

// step.cuh's Step, for a slot of the wide ring. A warp has one panel.
template <int kFormat, int kBatches>
class WideStep {
 public:
  static constexpr bool kJoint = true, kWide = true;
  static constexpr int kChunks = wide_step_chunks(kFormat);

  // Panels past the end of W repeat the last one; their results are dropped.
  FK_DEVICE WideStep(const WideTiling& t, const Tile& tile, int panel) : t_(t) {
    const int in_block = min(tile.first_panel + panel, t.panels - 1) - tile.first_loaded_panel();
    const auto start = [&](int array) { return t.offsets[array] + in_block * t.step_bytes[array]; };
    const int in_values = kFormat == FK_SWIZZLE_FP8 ? lane() / 4 * kChunkBytes + lane() % 4 * 2
                                                    : lane() * kChunkBytes;
    values_ = pinned(start(kValues) + in_values);
    if constexpr (is_sparse(kFormat)) meta_ = pinned(start(kMeta) + lane() % 8 * kChunkBytes);
    if constexpr (is_int4(kFormat)) scales_ = pinned(start(kScales) + lane() % 2 * kChunkBytes);
  }

  FK_DEVICE void move_to(const Slot& slot) {
    slot_ = slot.start();
    previous_ = current_;
    current_ = slot.free();
  }

  // Once every product has ended.
  FK_DEVICE void release() const { release_slot(t_, current_); }

  FK_DEVICE uint4 values(int, int i) const {
    return load_matrices(slot_ + values_ + i * kWarpBytes);
  }

  // A chunk of fp8 as an A fragment with two codes in each word.
  FK_DEVICE uint4 code_pairs(int chunk) const {
    constexpr int kLowerRows = 8 * kChunkBytes;
    const uint32_t at = slot_ + values_ + chunk * kPanelRows * kChunkBytes;
    return {load_2_bytes(at), load_2_bytes(at + kLowerRows), load_2_bytes(at + 8),
            load_2_bytes(at + kLowerRows + 8)};
  }

  // Each slice gets a register of its own, since the product before it may still read the last.
  FK_DEVICE uint32_t positions(int, int slice, uint2&) const {
    return load_matrix_transposed(slot_ + meta_ + slice / 2 * 8 * kChunkBytes);
  }

  FK_DEVICE uint32_t scales(int, int group) const {
    return load_matrix_transposed(slot_ + scales_ + group * kGroupBytes);
  }

  FK_DEVICE uint32_t zeros(int, int group) const {
    const uint32_t shift = t_.offsets[kZeros] - t_.offsets[kScales];
    return load_matrix_transposed(slot_ + shift + scales_ + group * kGroupBytes);
  }

  // Starting a product awaits all before it, so by the second slice the last slot has been read.
  FK_DEVICE SharedActivations activations(int i) const {
    if (i == 1) release_slot(t_, previous_);
    const int offset = i % 2 * 64 + i / 2 * kBatches * kBatchRows * kWideSegmentBytes;
    return {slot_, offset, kWideSegmentBytes};
  }

 private:
  const WideTiling& t_;
  uint32_t values_, meta_, scales_;
  uint32_t slot_, previous_, current_ = 0;
};

template <class Op, int kBatches>
FK_DEVICE void multiply_tiles(const Problem& p, const WideTiling& t, char* shared, uint32_t ring,
                              int warp) {
  const int group = warp / kGroupWarps, team = t.teams > 1 ? group : 0;
  const int panel = warp - team * kGroupWarps;
  Slot slot(t, ring, team);
  for (Tile tile(t); tile.locate(); tile.advance()) {
    const int first_n = (tile.first_panel + panel) * kPanelRows;
    typename Op::Sum sums[1][kBatches][4] = {};
    WideStep<Op::kFormat, kBatches> step(t, tile, panel);
    Op op;
    op.begin(p, first_n);
    int number = team;
#pragma unroll 1
    do {
      slot.await_full();
      step.move_to(slot);
      slot.advance(t.teams);
      op.multiply(p, step, sums);
    } while ((number += t.teams) < t.steps);
    await_sums(sums);
    step.release();
    uint32_t staging = ring + kTeamResultSlot * t.slot_bytes;
    if (t.teams > 1) {
      join_teams(team, shared, sums[0]);
      if (team) return;
    } else {
      staging = slot.take_for_results(group);
    }
    stage_panel<Op>(p, tile.first_m, first_n, staging, sums[0]);
    hand_over_results(group);
  }
}

// Without wgmma the kernel is empty, and its bound of one warp tells the host so.
template <class Op, int kBatches>
__global__ void __launch_bounds__(kHasWgmma ? wide_threads(max_groups(kBatches)) : kLanes, 1)
    wide_matmul(const Problem p, const WideTiling t, const __grid_constant__ TensorMaps maps,
                const __grid_constant__ CUtensorMap y) {
  if constexpr (kHasWgmma) {
    extern __shared__ __align__(1024) char shared[];
    const int warp = __shfl_sync(~0u, threadIdx.x / kLanes, 0);
    // The shuffle keeps the compiler from working the address out anew in every step.
    const uint32_t ring = __shfl_sync(~0u, shared_address(shared), 0);
    if (threadIdx.x == t.groups * kGroupThreads) prefetch_first_steps<Op::kFormat>(t, maps);
    init_wide_ring(t, ring);
    await_predecessor();
    release_successor();
    // The sums need the registers that the loading and storing warps can spare.
    constexpr bool kCrowded = max_groups(kBatches) == 3;
    if (const int helper = warp - t.groups * kGroupWarps; helper >= 0) {
      asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCrowded ? 32 : 40));
      if (helper == 0) {
        if (is_elected()) fill_wide_ring<Op::kFormat>(t, maps, ring);
      } else if (helper * kGroupWarps <= t.block_panels) {
        store_tiles(p, t, y, ring, helper - 1);
      }
    } else {
      asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCrowded ? 160 : 232));
      multiply_tiles<Op, kBatches>(p, t, shared, ring, warp);
    }
  }
}

}  // namespace fk::cuda
