#include <algorithm>
#include <cmath>

#include "wide_tiling.cuh"

namespace fk::cuda {
namespace {

constexpr int kBandRows = 2048;  // of x
constexpr int kClusterBlocks = 2;
constexpr int kStagger = 3;
constexpr int kGroupsAndTeams[][2] = {{2, 1}, {2, 2}, {3, 1}};

// For `estimate`, fitted to an H200's times on layers from 768 x 768 to 28672 x 8192.
constexpr double kLoadedBytesPerCycle = 67;
constexpr double kCyclesPerLoadedWeightByte = 0.0013;
constexpr double kCyclesPerWeightByte = 0.0133;
constexpr double kCyclesPerDecodedWeight = 0.0052;
constexpr double kCyclesPerSparseWeight = 0.0083;
constexpr double kCyclesPerTile = 440;
constexpr double kIdleWorth = 0.27;  // an idle multiprocessor leaves the others its share of power
constexpr double kLeastFill = 0.45;  // tiles of 64 x 64 a multiprocessor, below which `plain` wins

int64_t tiles(const WideTiling& t) {
  return int64_t{t.row_clusters} * t.cluster_blocks * t.x_blocks;
}

int x_bytes(const Problem& p, int rows) {
  return wide_segments(p.w.format) * rows * kWideSegmentBytes;
}

void lay_out_ring(const Problem& p, int shared_bytes, WideTiling* t) {
  const int format = p.w.format;
  // The weights may lie in the last batch's rows that are not loaded, which can gain a slot.
  const int x_rows = t->batches * kBatchRows;
  int end = x_bytes(p, x_rows) - std::min(x_rows - t->tile_rows, kBatchRows) * kWideSegmentBytes;
  t->stage_bytes = x_bytes(p, t->tile_rows);
  for (int array = 0; array < kArrays; ++array) {
    t->step_bytes[array] = step_bytes(p.w, array) * wide_step_chunks(format) / step_chunks(format);
    t->offsets[array] = round_up(end, kCopyAlignment);
    end = t->offsets[array] + t->block_panels * t->step_bytes[array];
    t->stage_bytes += t->block_panels * t->step_bytes[array];
  }
  t->slot_bytes = round_up(end, kSwizzleAlignment);
  t->slots = std::min((shared_bytes - kWideBarrierBytes) / t->slot_bytes, kWideSlots);
  t->barrier_offset = t->slots * t->slot_bytes;
}

WideTiling wide_tiling(const Problem& p, int groups, int teams, int batches, int shared_bytes) {
  WideTiling t{};
  t.groups = groups;
  t.teams = teams;
  t.batches = batches;
  t.block_panels = groups / teams * kGroupWarps;
  t.panels = ceil_div(p.w.n, kPanelRows);
  t.steps = ceil_div(p.w.k, wide_step_columns(p.w.format));
  const int row_blocks = ceil_div(t.panels, t.block_panels);
  t.cluster_blocks = row_blocks > 1 ? kClusterBlocks : 1;
  t.row_clusters = ceil_div(row_blocks, t.cluster_blocks);
  t.x_blocks = ceil_div(p.m, batches * kBatchRows);
  // The copy engine is slow to make up rows past the end of x, so the last tile overlaps the one
  // before it instead. Both write the same results there.
  t.tile_rows = round_up(ceil_div(p.m, t.x_blocks), t.cluster_blocks);
  t.last_first_m = std::max(p.m - t.tile_rows, 0);
  t.last_first_panel = std::max(t.panels - t.block_panels, 0);
  t.band = ceil_div(kBandRows, batches * kBatchRows);
  t.streams_weights = t.x_blocks <= groups;
  t.stagger = t.streams_weights ? kStagger : 0;
  lay_out_ring(p, shared_bytes, &t);
  return t;
}

// In clock cycles. It only has to rank the tilings of one product.
double estimate(const Problem& p, const WideTiling& t, int multiprocessors) {
  const int format = p.w.format;
  const double weights = t.block_panels * kPanelRows * wide_step_columns(format);
  const double products_per_cycle = is_sparse(format) || format == FK_INT2 ? 4096 : 2048;
  const double weight_bytes = t.stage_bytes - x_bytes(p, t.tile_rows);
  const double decoded = value_bits(format) < 16 ? weights * x_item_bytes(format) / 2 : 0;
  const double multiplying = weights * t.batches * kBatchRows / products_per_cycle +
                             weight_bytes * kCyclesPerWeightByte +
                             decoded * kCyclesPerDecodedWeight +
                             is_sparse(format) * weights * kCyclesPerSparseWeight;
  const double loading =
      t.stage_bytes / kLoadedBytesPerCycle + weight_bytes * kCyclesPerLoadedWeightByte;
  // The two overlap, but least well when they take equally long.
  const double step = std::sqrt(std::hypot(multiplying * multiplying, loading * loading));
  const double rounds = (1 - kIdleWorth) * ceil_div(tiles(t), multiprocessors) +
                        kIdleWorth * tiles(t) / multiprocessors;
  return rounds * (t.steps * step + kCyclesPerTile);
}

// Taller tiles leave too few 16-bit weights under way in the ring to keep an H100's memory busy.
int max_teams(const Problem& p, int batches) {
  return p.w.format == FK_SWIZZLE && batches > 28 ? 1 : 2;
}

// Each team holds one slot while it awaits the next, and each group needs one for its results.
bool can_run(const WideTiling& t) {
  return t.steps >= t.teams && t.slots >= std::max(2 * t.teams, t.groups);
}

// Two teams add up their sums in the ring, so such a block has one tile.
int64_t block_count(const WideTiling& t, int multiprocessors) {
  if (t.teams > 1) return tiles(t);
  const int64_t clusters = tiles(t) / t.cluster_blocks;
  const int64_t resident = std::max(multiprocessors / t.cluster_blocks, 1);
  // Where power is the limit and not memory, full rounds on fewer multiprocessors end sooner.
  const int64_t fewest = ceil_div(clusters, ceil_div(clusters, resident));
  return (t.x_blocks > 1 ? fewest : std::min(clusters, resident)) * t.cluster_blocks;
}

struct Plan {
  WideKernel kernel;  // with no function if the plain one is better
  WideTiling tiling;
  Launch how;  // on no stream yet
};

fk_status make_plan(std::initializer_list<WideKernel> wide, const Problem& p, Plan* plan) {
  KernelLimits limits;
  FK_TRY(kernel_limits(reinterpret_cast<const void*>(wide.begin()->function), &limits));
  const bool small = ceil_div(p.w.n, 64) * ceil_div(p.m, 64) < kLeastFill * limits.multiprocessors;
  if (limits.threads == kLanes || small) return FK_OK;
  double least = INFINITY;
  for (const WideKernel& kernel : wide)
    for (const auto& [groups, teams] : kGroupsAndTeams) {
      if (groups > max_groups(kernel.batches) || teams > max_teams(p, kernel.batches)) continue;
      const WideTiling t = wide_tiling(p, groups, teams, kernel.batches, limits.shared_bytes);
      const double time = estimate(p, t, limits.multiprocessors);
      if (!can_run(t) || time >= least) continue;
      plan->kernel = kernel;
      plan->tiling = t;
      least = time;
    }
  if (!plan->kernel.function) return FK_OK;
  const WideTiling& t = plan->tiling;
  FK_TRY(kernel_limits(reinterpret_cast<const void*>(plan->kernel.function), &limits));
  const dim3 grid(block_count(t, limits.multiprocessors)), block(wide_threads(t.groups));
  const int shared_bytes = t.barrier_offset + kWideBarrierBytes;
  plan->how = {grid, block, nullptr, shared_bytes, true, limits.function, t.cluster_blocks};
  return FK_OK;
}

}  // namespace

fk_status launch_best_matmul(const Kernel& plain, std::initializer_list<WideKernel> wide,
                             const Problem& p, cudaStream_t stream) {
  Plan plan{};
  FK_TRY(remembered_plan(reinterpret_cast<const void*>(plain.function), p, &plan,
                         [&] { return make_plan(wide, p, &plan); }));
  if (!plan.kernel.function) return launch_matmul(plain, p, stream);
  WideTiling& t = plan.tiling;
  TensorMaps maps{};
  CUtensorMap y{};
  FK_TRY(describe_tensors(p, t, &maps));
  t.has_y_map = (reinterpret_cast<uintptr_t>(p.y) | p.w.n * sizeof(uint16_t)) % kChunkBytes == 0;
  if (t.has_y_map) FK_TRY(describe_result(p, t, &y));
  plan.how.stream = stream;
  return launch(plan.kernel.function, plan.how, p, t, maps, y);
}

}  // namespace fk::cuda
