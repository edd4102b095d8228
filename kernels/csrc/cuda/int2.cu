// BitNet: int8 activations times ternary weights. The codes are the weights plus one, so the
// product with the codes exceeds the wanted one by the sum of the activations.
#include "matmul.cuh"

namespace fk::cuda {
namespace {

struct Int2 {
  static constexpr int kFormat = FK_INT2;
  static constexpr int kBatchStride = 4;
  using Sum = int;

  // The A fragment of a chunk's first or last 32 values, from its words of rows g and g+8.
  static FK_DEVICE uint4 fragment(uint32_t upper, uint32_t lower, int half) {
    const auto plane = [](uint32_t codes, int i) { return codes >> 2 * i & 0x03030303; };
    return {plane(upper, 2 * half), plane(lower, 2 * half), plane(upper, 2 * half + 1),
            plane(lower, 2 * half + 1)};
  }

  FK_DEVICE void begin(const Problem&, int) {}
  static FK_DEVICE int dtype(const Problem& p) { return p.dtype; }

  static FK_DEVICE float row_scale(const Problem& p, int n) {
    return static_cast<const float*>(p.w.scales)[n];
  }

  template <class Step, int kPanels, int kBatches>
  static FK_DEVICE void multiply(const Problem&, const Step& step,
                                 int (&sums)[kPanels][kBatches][4]) {
    uint4 codes[kPanels];
#pragma unroll
    for (int chunk = 0; chunk < step_chunks(kFormat); ++chunk) {
      const auto x = step.activations(chunk);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        if (chunk % 2 == 0) codes[panel] = step.values(panel, chunk / 2);
        const uint32_t upper = word(codes[panel], chunk % 2 * 2),
                       lower = word(codes[panel], chunk % 2 * 2 + 1);
        add_products<int8_t>(sums[panel], fragment(upper, lower, 0), fragment(upper, lower, 1), x);
      }
    }
  }

  // A row's results share one reciprocal; dividing each would cost more than a short product.
  template <int kBatches>
  static FK_DEVICE float finish(const Problem& p, int sum, int m, float scale) {
    return static_cast<float>(sum - p.x_sums[m]) * without_late_factor(scale) *
           __fdividef(1.f, p.x_scales[m]) * late_factor(scale);
  }
};

}  // namespace

fk_status multiply_int2(const Problem& p, cudaStream_t stream) { return multiply<Int2>(p, stream); }

}  // namespace fk::cuda
