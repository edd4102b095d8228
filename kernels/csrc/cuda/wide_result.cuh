// Turns the wide kernel's sums into y. Each group lays its results out in a slot of the ring, as x
// lies there, and goes on to its next tile while a warp of its own has them stored.
#pragma once

#include "result.cuh"
#include "wide_ring.cuh"

namespace fk::cuda {

constexpr int kGroupColumns = kGroupWarps * kPanelRows;  // of y
static_assert(kGroupColumns * sizeof(uint16_t) == kWideSegmentBytes);

// Barrier 0 is __syncthreads. A group and its storing warp have two, since all who wait at one
// barrier must do so at the same instruction.
constexpr int kTeamBarrier = 1, kIdleBarriers = 2, kStagedBarriers = 5;
constexpr int kHandoverThreads = kGroupThreads + kLanes;

FK_DEVICE void hand_over_results(int group) {
  sync_threads(kIdleBarriers + group, kHandoverThreads);
  signal_threads(kStagedBarriers + group, kHandoverThreads);
}

FK_DEVICE void await_results(int group) {
  signal_threads(kIdleBarriers + group, kHandoverThreads);
  sync_threads(kStagedBarriers + group, kHandoverThreads);
}

// Teams have no further tile, so the ring is theirs: two slots hold the second team's sums, and the
// third the results.
constexpr int kTeamResultSlot = 2;

template <class Sum, int kBatches>
FK_DEVICE void join_teams(int team, char* shared, Sum (&sums)[kBatches][4]) {
  struct alignas(16) Four {
    Sum items[4];
  };
  Four* mine = reinterpret_cast<Four*>(shared) + threadIdx.x % kGroupThreads;
  sync_threads(kTeamBarrier, 2 * kGroupThreads);
  if (team)
#pragma unroll
    for (int i = 0; i < kBatches; ++i)
      mine[i * kGroupThreads] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
  sync_threads(kTeamBarrier, 2 * kGroupThreads);
  if (!team)
#pragma unroll
    for (int i = 0; i < kBatches; ++i) {
      const Four theirs = mine[i * kGroupThreads];
#pragma unroll
      for (int j = 0; j < 4; ++j) sums[i][j] += theirs.items[j];
    }
}

// Where eight results lie under the copy engine's swizzle.
FK_DEVICE uint32_t staged_octet(int row, int octet) {
  return row * kWideSegmentBytes + (octet ^ row % 8) * kChunkBytes;
}

// A warp transposes its panel's results, two batches at a time. After an odd batch comes a copy of
// it, where the slot had weights.
template <class Op, int kBatches>
FK_DEVICE void stage_panel(const Problem& p, int first_m, int first_n, uint32_t staging,
                           const typename Op::Sum (&sums)[kBatches][4]) {
  // A run's loads of scales overlap, where none can move past a store. A longer run would spill.
  constexpr int kRun = 4;
  const auto n_of = [&](int half) {
    return min(first_n + half * kOctet + lane() / 4, static_cast<int>(p.w.n) - 1);
  };
  const float biases[] = {bias_of(p, n_of(0)), bias_of(p, n_of(1))};
  const float scales[] = {Op::row_scale(p, n_of(0)), Op::row_scale(p, n_of(1))};
  const int octet = threadIdx.x / kLanes % kGroupWarps * 2 + lane() / 8 % 2;
  staging += staged_octet(lane() / 16 * 8 + lane() % 8, octet);
#pragma unroll
  for (int first = 0; first < kBatches; first += kRun) {
    uint32_t pairs[2 * kRun];
#pragma unroll
    for (int i = 0; i < 2 * kRun; ++i) {
      const int batch = min(first + i / 2, kBatches - 1), half = i % 2;
      const auto result = [&](int j) {
        const int m = min(first_m + batch * kBatchRows + lane() % 4 * 2 + j, p.m - 1);
        return Op::template finish<kBatches>(p, sums[batch][half * 2 + j], m, scales[half]) +
               biases[half];
      };
      pairs[i] = from_floats(result(0), result(1), Op::dtype(p));
    }
#pragma unroll
    for (int i = 0; i < 2 * kRun; i += 4)
      if (first + i / 2 < kBatches)
        store_matrices_transposed(staging + (first + i / 2) * kBatchRows * kWideSegmentBytes,
                                  {pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]});
  }
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Returns once the slot has been read. What lies outside y is left out.
FK_DEVICE void store_box(uint32_t source, const CUtensorMap& map, int item, int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
      " cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::"l"(&map),
      "r"(item), "r"(row), "r"(source)
      : "memory");
}

// For rows of y that are not aligned as the copy engine needs.
FK_DEVICE void store_by_hand(const Problem& p, uint32_t source, int first_m, int rows,
                             int first_n) {
  const int columns = static_cast<int>(p.w.n) - first_n - lane();
  uint16_t* y = p.y + first_m * p.w.n + first_n + lane();
#pragma unroll 1
  for (int row = 0; row < rows; ++row, y += p.w.n) {
    const uint32_t at = source + staged_octet(row, lane() / kOctet) + lane() % kOctet * 2;
    const uint16_t left = load_2_bytes(at), right = load_2_bytes(at ^ kLanes * 2);
    if (columns > 0) y[0] = left;
    if (columns > kLanes) y[kLanes] = right;
  }
}

FK_DEVICE void store_tiles(const Problem& p, const WideTiling& t, const CUtensorMap& y,
                           uint32_t ring, int group) {
  int number = t.teams > 1 ? kTeamResultSlot : t.steps + group;
  for (Tile tile(t); tile.locate(); tile.advance(), number += t.steps + t.groups) {
    const Slot slot(t, ring, number %= static_cast<unsigned>(t.slots));
    const int first_n = tile.first_panel * kPanelRows + group * kGroupColumns;
    await_results(group);
    if (!t.has_y_map) {
      store_by_hand(p, slot.start(), tile.first_m, min(t.tile_rows, p.m), first_n);
    } else if (is_elected()) {
      store_box(slot.start(), y, first_n / (kItemBytes / sizeof(uint16_t)), tile.first_m);
    }
    __syncwarp();
    if (t.teams == 1) release_slot(t, slot.free(), t.block_panels);
  }
}

}  // namespace fk::cuda
