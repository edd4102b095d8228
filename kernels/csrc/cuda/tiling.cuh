// How a product is cut into blocks, warps and steps, and where those lie in shared memory.
//
// A step is the slice of K that a warp multiplies at a time. The warps of a team own different
// rows of W and share x; the teams of a block take turns along K and add up their sums at the end.
// One step of every team makes a stage, and stages pass through a ring of slots.
//
// In a joint block, a team's warps multiply in fours, with wgmma.
#pragma once

#include <cuda.h>

#include <map>
#include <tuple>

#include "problem.cuh"

namespace fk::cuda {

constexpr int kLanes = 32;
constexpr int kWarpPanels = 2;  // panels that share each fragment of x
constexpr int kWarpRows = kWarpPanels * kPanelRows;
constexpr int kBatchRows = 8;  // rows of x in one matrix instruction
constexpr int kMaxTeams = 8;
constexpr int kSlots = 4;  // more made small batches slower
constexpr int kBarrierBytes = 2 * kSlots * sizeof(uint64_t);
constexpr int kGroupBytes = kPanelRows * sizeof(uint16_t);  // a panel's scales for one group
constexpr int kCopyAlignment = 128;
constexpr int kSwizzleAlignment = 1024;

// With the loading warp, 16 leave a thread 96 registers and 15 leave it 128.
FK_PORTABLE int max_warps(int batches) { return batches <= 2 ? 16 : 15; }

// Half a tile of int4 with 2:4 already needs as much of x as a whole tile of int4.
FK_PORTABLE int step_chunks(int format) { return format == FK_INT4_SPARSE ? 2 : kTileChunks; }
FK_PORTABLE int step_columns(int format) { return step_chunks(format) * chunk_columns(format); }
FK_PORTABLE int x_item_bytes(int format) { return format == FK_INT2 ? 1 : 2; }
FK_PORTABLE int x_step_bytes(int format) { return step_columns(format) * x_item_bytes(format); }

// x is moved in segments of a row, and its rows are whole segments.
FK_PORTABLE int x_segment_bytes(int format) { return x_step_bytes(format) < 128 ? 64 : 128; }

FK_PORTABLE int64_t x_row_bytes(int format, int64_t k) {
  return round_up(k * x_item_bytes(format), x_segment_bytes(format));
}

// Padded against bank conflicts.
FK_PORTABLE int partial_sum_stride(int row_warps) { return row_warps * kWarpRows + 4; }

enum Array { kValues, kMeta, kScales, kZeros, kArrays };

FK_PORTABLE bool may_stream(int format, int array) {
  return array == kValues || (array == kMeta ? is_sparse(format) : is_int4(format));
}

FK_PORTABLE const void* array_of(const fk_weight& w, int array) {
  return array == kValues   ? w.values
         : array == kMeta   ? w.meta
         : array == kScales ? w.scales
                            : w.zeros;
}

// Of one panel; 0 for an array that is absent.
inline int step_bytes(const fk_weight& w, int array) {
  if (!may_stream(w.format, array) || !array_of(w, array)) return 0;
  if (array == kValues) return step_chunks(w.format) * kPanelRows * kChunkBytes;
  return step_columns(w.format) / (array == kMeta ? kMetaColumns : w.group_size) * kGroupBytes;
}

// A slot holds each array as [panel][team][step_bytes], then x as [team][segment][row].
struct Tiling {
  int row_warps, teams;
  unsigned row_blocks, x_blocks;
  int panels, steps, stored_steps;  // of the whole weight; the last counts padding
  int x_rows;                       // of a block, in whole batches
  int step_bytes[kArrays], offsets[kArrays];
  int x_offset;
  int stage_bytes, slot_bytes;  // without and with alignment gaps
  int slots;
  int barrier_offset;  // the end of the ring, or of the partial sums that later take its place
};

// Hopper's copy engine reads through these. Other devices ignore them.
struct TensorMaps {
  CUtensorMap arrays[kArrays];
  CUtensorMap x;
};

fk_status describe_tensors(const Problem& p, const Tiling& t, TensorMaps* maps);

// A thread remembers its plans, since making one is a good part of a small product's time.
template <class Plan, class Make>
fk_status remembered_plan(const void* kernel, const Problem& p, Plan* plan, Make make) {
  constexpr size_t kMaxPlans = 1024;
  using Key = std::tuple<const void*, int, int, int64_t, int64_t, int64_t, bool>;
  thread_local std::map<Key, Plan> known;
  const Key key{kernel, p.device, p.m, p.w.n, p.w.k, p.w.group_size, p.w.zeros != nullptr};
  if (const auto found = known.find(key); found != known.end()) {
    *plan = found->second;
    return FK_OK;
  }
  FK_TRY(make());
  if (known.size() >= kMaxPlans) known.clear();
  known[key] = *plan;
  return FK_OK;
}

struct Kernel {
  void (*function)(Problem, Tiling, TensorMaps);
  int batches;
  bool joint;
};

fk_status launch_matmul(const Kernel& kernel, const Problem& p, cudaStream_t stream);

// The joint kernel if the device has it and the product is large enough, or else the plain one.
fk_status launch_better_matmul(const Kernel& plain, const Kernel& joint, const Problem& p,
                               cudaStream_t stream);

}  // namespace fk::cuda
