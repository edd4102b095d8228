// The wide kernel's tiles, and the ring that brings in their steps.
#pragma once

#include "barriers.cuh"
#include "step.cuh"
#include "wide_tiling.cuh"

namespace fk::cuda {

constexpr int kItemBytes = sizeof(uint64_t);  // of a barrier, and of an item of a tensor map

// Walks through a block's tiles. Those in work at one time cover a band of x and a run of W, so
// that both stay in L2.
class Tile {
 public:
  FK_DEVICE explicit Tile(const WideTiling& t) : t_(t), number_(blockIdx.x / t.cluster_blocks) {}

  FK_DEVICE bool locate() {
    if (number_ >= t_.row_clusters * t_.x_blocks) return false;
    const unsigned band = number_ / (t_.band * t_.row_clusters) * t_.band;
    const unsigned within = number_ - band * t_.row_clusters;
    const unsigned height = min(t_.band, t_.x_blocks - band);
    row_cluster = within / height;
    first_panel = (row_cluster * t_.cluster_blocks + rank(t_)) * t_.block_panels;
    first_m = min(static_cast<int>(band + within % height) * t_.tile_rows, t_.last_first_m);
    return true;
  }

  FK_DEVICE void advance() { number_ += gridDim.x / t_.cluster_blocks; }

  // The copy engine is slow to make up what lies past the end of W, so the last loads start early.
  FK_DEVICE int first_loaded_panel() const { return min(first_panel, t_.last_first_panel); }

  static FK_DEVICE int rank(const WideTiling& t) { return blockIdx.x & (t.cluster_blocks - 1); }

  int row_cluster, first_panel, first_m;

 private:
  const WideTiling& t_;
  unsigned number_;
};

// A slot has a barrier that says the whole cluster has read it. Two more say that it is full, on
// even laps and on odd ones, so that with any number of slots each of those serves only one team.
class Slot {
 public:
  FK_DEVICE Slot(const WideTiling& t, uint32_t ring, int first)
      : t_(t),
        end_(ring + t.barrier_offset),
        start_(ring + first * t.slot_bytes),
        free_(end_ + first * kItemBytes),
        full_(full_in_lap(0)) {}

  FK_DEVICE uint32_t start() const { return start_; }
  FK_DEVICE uint32_t free() const { return free_; }
  FK_DEVICE uint32_t full() const { return full_; }

  FK_DEVICE uint32_t full_in_lap(uint32_t lap) const {
    return free_ + (1 + lap % 2) * kWideSlots * kItemBytes;
  }

  FK_DEVICE void await_full() const { await_phase(full_, full_phase_); }
  FK_DEVICE void await_free() const { await_phase(free_, ~lap_ % 2); }  // passes in the first lap

  // Leaves nothing to work out before the next wait, when the matrix units may be idle.
  FK_DEVICE void advance(int count = 1) {
    start_ += count * t_.slot_bytes;
    free_ += count * kItemBytes;
    if (start_ >= end_) {
      start_ -= t_.barrier_offset;
      free_ -= t_.slots * kItemBytes;
      ++lap_;
    }
    full_ = full_in_lap(lap_);
    full_phase_ = lap_ / 2 % 2;
  }

  // After a tile's steps come empty slots, one for each group. Gives the start of this group's.
  FK_DEVICE uint32_t take_for_results(int group) {
    advance(group);
    await_full();
    const uint32_t taken = start();
    advance(t_.groups - group);
    return taken;
  }

 private:
  const WideTiling& t_;
  uint32_t end_, start_, free_, full_;
  uint32_t lap_ = 0, full_phase_ = 0;
};

FK_DEVICE void init_wide_ring(const WideTiling& t, uint32_t ring) {
  if (threadIdx.x < t.slots) {
    const Slot slot(t, ring, threadIdx.x);
    init_barrier(slot.full_in_lap(0), 1);
    init_barrier(slot.full_in_lap(1), 1);
    init_barrier(slot.free(), t.block_panels * t.cluster_blocks);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncthreads();
  if (t.cluster_blocks > 1)
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}

// True in one lane. Unlike a test of the lane's number, it spares each copy a loop over the lanes.
FK_DEVICE bool is_elected() {
  uint32_t elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

// Lane i tells block i of the cluster, for so many warps. A barrier of 0 is none.
FK_DEVICE void release_slot(const WideTiling& t, uint32_t barrier, int warps = 1) {
  asm volatile(
      "{.reg .pred p; .reg .b32 theirs; setp.ne.b32 p, %2, 0;"
      " @p mapa.shared::cluster.u32 theirs, %0, %1;"
      " @p mbarrier.arrive.shared::cluster.b64 _, [theirs], %3;}" ::"r"(barrier),
      "r"(lane()), "r"(int(barrier && lane() < t.cluster_blocks)), "r"(warps)
      : "memory");
}

FK_DEVICE void copy_box(uint32_t target, const CUtensorMap& map, int item, int row,
                        uint32_t barrier, uint64_t policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
      "l"(&map), "r"(item), "r"(row), "r"(barrier), "l"(policy)
      : "memory");
}

FK_DEVICE void copy_box_to_all(uint32_t target, const CUtensorMap& map, int item, int row,
                               uint32_t barrier, int blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(target),
      "l"(&map), "r"(item), "r"(row), "r"(barrier), "h"(static_cast<uint16_t>((1 << blocks) - 1))
      : "memory");
}

constexpr int kPrefetchedSteps = 2;

// A prefetch is only a hint and L2 is coherent, so this may run before await_predecessor.
template <int kFormat>
FK_DEVICE void prefetch_first_steps(const WideTiling& t, const TensorMaps& maps) {
  Tile tile(t);
  tile.locate();
  const int first = tile.row_cluster * t.stagger % t.steps;
  asm volatile("prefetch.tensormap [%0];" ::"l"(&maps.x));
#pragma unroll 1
  for (int step = first; step < min(first + kPrefetchedSteps, t.steps); ++step)
#pragma unroll
    for (int array = 0; array < kZeros; ++array)
      if (may_stream(kFormat, array))
        asm volatile(
            "cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&maps.arrays[array]),
            "r"(step * (t.step_bytes[array] / kItemBytes)), "r"(tile.first_loaded_panel()));
}

template <int kFormat>
FK_DEVICE void fill_wide_ring(const WideTiling& t, const TensorMaps& maps, uint32_t ring) {
  uint64_t kept, streamed;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(kept));
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(streamed));
  const uint64_t weight_policy = t.streams_weights ? streamed : kept;
  const int own_row = Tile::rank(t) * t.tile_rows / t.cluster_blocks;
  Slot slot(t, ring, 0);
  for (Tile tile(t); tile.locate(); tile.advance()) {
    int step = tile.row_cluster * t.stagger % t.steps;
#pragma unroll 1
    for (int left = t.steps; left; --left, slot.advance()) {
      slot.await_free();
      arrive_expecting(slot.full(), t.stage_bytes);
#pragma unroll
      for (int array = 0; array < kArrays; ++array)
        if (may_stream(kFormat, array) && (array != kZeros || t.step_bytes[array]))
          copy_box(slot.start() + t.offsets[array], maps.arrays[array],
                   step * (t.step_bytes[array] / kItemBytes), tile.first_loaded_panel(),
                   slot.full(), weight_policy);
#pragma unroll
      for (int i = 0; i < wide_segments(kFormat); ++i) {
        const int row = i * t.batches * kBatchRows + own_row;
        const uint32_t target = slot.start() + row * kWideSegmentBytes;
        const int item = (step * wide_segments(kFormat) + i) * (kWideSegmentBytes / kItemBytes);
        if (t.cluster_blocks > 1) {
          copy_box_to_all(target, maps.x, item, tile.first_m + own_row, slot.full(),
                          t.cluster_blocks);
        } else {
          copy_box(target, maps.x, item, tile.first_m, slot.full(), kept);
        }
      }
      if (++step == t.steps) step = 0;
    }
#pragma unroll 1
    for (int left = t.teams > 1 ? 0 : t.groups; left; --left, slot.advance()) {
      slot.await_free();
      arrive(slot.full());
    }
  }
  // The other blocks still arrive at this one's barriers, so this one must outlast that.
  if (t.cluster_blocks > 1)
#pragma unroll 1
    for (int left = t.slots; left; --left, slot.advance()) slot.await_free();
}

}  // namespace fk::cuda
