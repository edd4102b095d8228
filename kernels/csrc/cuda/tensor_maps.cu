// Describes a product's arrays to Hopper's copy engine, which fills what lies outside with zeros.
#include "wide_tiling.cuh"

namespace fk::cuda {
namespace {

// Innermost dimension first; strides are in bytes and start at the second. Items are the widest
// there are, because a box has at most 256 along each side.
struct Tensor {
  const void* start;
  cuuint64_t sizes[3], strides[2];
  cuuint32_t box[3];
  CUtensorMapSwizzle swizzle;
  cuuint32_t rank = 3;
};

fk_status encode(const Tensor& tensor, CUtensorMap* map) {
  static const auto encode_tiled = FK_DRIVER_FUNCTION(cuTensorMapEncodeTiled);
  if (!encode_tiled) return fail(FK_FAILED, "the CUDA driver has no cuTensorMapEncodeTiled");
  const cuuint32_t unit_steps[] = {1, 1, 1};
  const CUresult result = encode_tiled(
      map, CU_TENSOR_MAP_DATA_TYPE_UINT64, tensor.rank, const_cast<void*>(tensor.start),
      tensor.sizes, tensor.strides, tensor.box, unit_steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
      tensor.swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS
             ? FK_OK
             : fail(FK_FAILED, "CUDA: cuTensorMapEncodeTiled gave error %d", result);
}

// [panel][step][bytes]
Tensor weight_array(const Problem& p, const Tiling& t, int array) {
  const cuuint32_t bytes = t.step_bytes[array], items = bytes / sizeof(uint64_t);
  const cuuint64_t steps = t.stored_steps, panels = t.panels;
  const cuuint32_t teams = t.teams, block_panels = t.row_warps * kWarpPanels;
  return {array_of(p.w, array),
          {items, steps, panels},
          {bytes, steps * bytes},
          {items, teams, block_panels},
          CU_TENSOR_MAP_SWIZZLE_NONE};
}

// [segment][row][bytes]
Tensor activations(const Problem& p, const Tiling& t) {
  const cuuint32_t bytes = x_segment_bytes(p.w.format), items = bytes / sizeof(uint64_t);
  const cuuint64_t rows = p.m, stride = p.x_stride,
                   segments = x_row_bytes(p.w.format, p.w.k) / bytes;
  const cuuint32_t block_rows = t.x_rows,
                   stage_segments = t.teams * x_step_bytes(p.w.format) / bytes;
  return {p.x,
          {items, rows, segments},
          {stride, bytes},
          {items, block_rows, stage_segments},
          bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B};
}

Tensor matrix(const void* start, int rows, int64_t row_bytes, int64_t stride, int box_rows,
              int box_bytes, CUtensorMapSwizzle swizzle) {
  return {
      start,
      {row_bytes / sizeof(uint64_t), static_cast<cuuint64_t>(rows)},
      {static_cast<cuuint64_t>(stride)},
      {static_cast<cuuint32_t>(box_bytes / sizeof(uint64_t)), static_cast<cuuint32_t>(box_rows)},
      swizzle,
      2};
}

// [panel][bytes]
Tensor weight_array(const Problem& p, const WideTiling& t, int array) {
  const int64_t bytes =
      padded_k(p.w.format, p.w.k) / step_columns(p.w.format) * step_bytes(p.w, array);
  return matrix(array_of(p.w, array), t.panels, bytes, bytes, t.block_panels, t.step_bytes[array],
                CU_TENSOR_MAP_SWIZZLE_NONE);
}

// [row][bytes]
Tensor activations(const Problem& p, const WideTiling& t) {
  return matrix(p.x, p.m, x_row_bytes(p.w.format, p.w.k), p.x_stride,
                t.tile_rows / t.cluster_blocks, kWideSegmentBytes, CU_TENSOR_MAP_SWIZZLE_128B);
}

template <class AnyTiling>
fk_status describe(const Problem& p, const AnyTiling& t, TensorMaps* maps) {
  for (int array = 0; array < kArrays; ++array)
    if (t.step_bytes[array]) FK_TRY(encode(weight_array(p, t, array), &maps->arrays[array]));
  return encode(activations(p, t), &maps->x);
}

}  // namespace

fk_status describe_tensors(const Problem& p, const Tiling& t, TensorMaps* maps) {
  return describe(p, t, maps);
}

fk_status describe_tensors(const Problem& p, const WideTiling& t, TensorMaps* maps) {
  return describe(p, t, maps);
}

fk_status describe_result(const Problem& p, const WideTiling& t, CUtensorMap* map) {
  const int64_t bytes = p.w.n * sizeof(uint16_t);
  return encode(
      matrix(p.y, p.m, bytes, bytes, t.tile_rows, kWideSegmentBytes, CU_TENSOR_MAP_SWIZZLE_128B),
      map);
}

}  // namespace fk::cuda
