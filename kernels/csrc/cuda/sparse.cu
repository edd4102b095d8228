// 2:4 weights in fp16 or bf16.
#include "matmul.cuh"

namespace fk::cuda {
namespace {

template <class T>
struct Sparse : FloatOp<T, FK_SPARSE> {
  static constexpr int kBatchStride = 2;

  template <class Step, int kPanels, int kBatches>
  static FK_DEVICE void multiply(const Problem&, const Step& step,
                                 float (&sums)[kPanels][kBatches][4]) {
    uint2 words[kPanels];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto x = step.activations(half);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const uint32_t positions = step.positions(panel, half, words[panel]);
        add_sparse_products<T>(sums[panel], step.values(panel, half), positions, half, x);
      }
    }
  }
};

}  // namespace

fk_status multiply_sparse(const Problem& p, cudaStream_t stream) {
  return multiply<Sparse>(p, stream);
}

}  // namespace fk::cuda
