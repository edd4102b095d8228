// How a product with many rows of x is cut up for the wide kernel, which needs sm_90a.
//
// A block has one thread that loads, and two or three groups of four warps that multiply, each with
// a further warp that stores. The groups own different rows of W or, as two teams, take turns along
// K. A block works through tiles of y, and each step of a tile passes through one slot of a ring.
// The blocks of a cluster have the same rows of x, and each loads its share of them for all.
#pragma once

#include <initializer_list>

#include "tiling.cuh"

namespace fk::cuda {

constexpr int kGroupWarps = 4;
constexpr int kGroupThreads = kGroupWarps * kLanes;
constexpr int kMinBatches = 8, kMaxBatches = 32;  // of a tile
constexpr int kWideSlots = 16;
constexpr int kWideSegmentBytes = 128;
constexpr int kWideBarrierBytes = 3 * kWideSlots * sizeof(uint64_t);

// Two tiles of 16-bit weights make a whole segment of x.
FK_PORTABLE int wide_step_chunks(int format) {
  return step_chunks(format) * (format == FK_SWIZZLE ? 2 : 1);
}

FK_PORTABLE int wide_step_columns(int format) {
  return wide_step_chunks(format) * chunk_columns(format);
}

FK_PORTABLE int wide_segments(int format) {
  return wide_step_columns(format) * x_item_bytes(format) / kWideSegmentBytes;
}

// Three groups leave a thread 160 registers, and int4 spills with 27 batches.
FK_PORTABLE int max_groups(int batches) { return batches <= 26 ? 3 : 2; }
FK_PORTABLE int wide_threads(int groups) { return (groups + 1) * kGroupThreads; }

// A slot holds x as [segment][row], then each array as [panel][step_bytes]; or a group's results.
struct WideTiling {
  int groups, teams, cluster_blocks;
  int block_panels, batches;  // that a block multiplies
  int tile_rows;              // of the batches, those loaded and kept; the rest hold anything
  int last_first_m;           // where the last tile along x starts
  int last_first_panel;       // where the last load along W starts
  unsigned row_clusters, x_blocks;
  unsigned band;  // blocks of x that are worked on together
  int panels, steps;
  int step_bytes[kArrays], offsets[kArrays];
  int stage_bytes, slot_bytes, slots;
  int barrier_offset;   // the end of the ring
  int has_y_map;        // whether the copy engine can write y
  int stagger;          // steps between the starts of neighbouring clusters
  int streams_weights;  // whether they should be the first to leave L2
};

fk_status describe_tensors(const Problem& p, const WideTiling& t, TensorMaps* maps);
fk_status describe_result(const Problem& p, const WideTiling& t, CUtensorMap* map);

struct WideKernel {
  void (*function)(Problem, WideTiling, TensorMaps, CUtensorMap);
  int batches;
};

// The wide kernel that should be fastest, or `plain` if that should be or the device has no other.
fk_status launch_best_matmul(const Kernel& plain, std::initializer_list<WideKernel> wide,
                             const Problem& p, cudaStream_t stream);

}  // namespace fk::cuda
