// int4 weights, dense and 2:4. A step is four slices of 32 columns, each within one group.
//
// With few rows of x, the matrix instructions multiply the whole numbers q - z and each group's
// sums are scaled afterwards. With more, the sums outnumber the weights, so those are scaled.
#include "matmul.cuh"

namespace fk::cuda {
namespace {

constexpr int kSlices = 4;

FK_PORTABLE bool scales_weights(int batches, int run) {
  return batches >= 4 || (batches == 2 && run == 1);
}

// Converts two fp16. Predicated, since a branch would make ptxas wait for each wgmma in turn.
FK_DEVICE uint32_t to_bfloat16_if(bool wanted, uint32_t pair) {
  asm("{.reg .pred p; .reg .b16 a, b; .reg .f32 low, high; setp.ne.b32 p, %1, 0;"
      " mov.b32 {a, b}, %0; cvt.f32.f16 low, a; cvt.f32.f16 high, b;"
      " @p cvt.rn.bf16x2.f32 %0, high, low;}"
      : "+r"(pair)
      : "r"(int(wanted)));
  return pair;
}

// A group's scales and zero points for rows g and g+8.
template <class T, bool kScalesWeights>
struct Group {
  // What the decoded weights count in.
  static constexpr float kUnit = kIsHalf<T> || kScalesWeights ? 1 : kLevelUnit;

  Pair<T> scales, zeros;
  float2 exact_scales;

  // bf16 activations may meet fp16 scales.
  template <class Step>
  FK_DEVICE void load(const Problem& p, const Step& step, int panel, int index) {
    const bool half = kIsHalf<T> || p.w.dtype == FK_F16;
    const auto widened = [&](uint32_t bits) {
      const float2 halves = __half22float2(bit_cast<__half2>(bits));
      return float2{half ? halves.x : __uint_as_float(bits << 16),
                    half ? halves.y : __uint_as_float(bits & 0xffff0000)};
    };
    const uint32_t stored = step.scales(panel, index);
    uint32_t stored_zeros = half ? 0x48004800 : 0x41004100;  // 8
    if (p.w.zeros) stored_zeros = step.zeros(panel, index);
    exact_scales = widened(stored);
    scales = bit_cast<Pair<T>>(kIsHalf<T> ? stored : to_bfloat16_if(half, stored));
    zeros = bit_cast<Pair<T>>(kIsHalf<T> ? stored_zeros : to_bfloat16_if(half, stored_zeros));
  }

  // A code placed in the mantissa of a power of two, at the bit worth kUnit, is added to that
  // power. fp16 has room for the second nibble where it lies; bf16 must shift it down.
  template <int kNibble, int kRow>
  FK_DEVICE uint32_t decode(uint32_t codes) const {
    constexpr bool kInPlace = kNibble && kIsHalf<T>;
    constexpr uint32_t kPower = kInPlace     ? 0x54005400
                                : kIsHalf<T> ? 0x64006400
                                : kUnit == 1 ? 0x43004300
                                             : 0x3d003d00;
    const uint32_t biased = kInPlace ? mask_and_set(codes, 0x00f000f0, kPower)
                                     : mask_and_set(codes >> 4 * kNibble, 0x000f000f, kPower);
    const auto of_row = [](Pair<T> both) {
      return kRow ? Pair<T>(both.y, both.y) : Pair<T>(both.x, both.x);
    };
    static_assert(kLevelUnit == 0x1p-12f, "which is 0x3980 in bf16");
    const Pair<T> power = bit_cast<Pair<T>>(kPower);
    const Pair<T> biased_zeros =
        kUnit == 1 ? __hadd2(zeros, power) : __hfma2(zeros, bit_cast<Pair<T>>(0x39803980), power);
    const Pair<T> whole = __hsub2(bit_cast<Pair<T>>(biased), of_row(biased_zeros));
    return bit_cast<uint32_t>(kScalesWeights ? __hmul2(whole, of_row(scales)) : whole);
  }

  // The A fragment of the i-th 16 values of two chunks.
  FK_DEVICE uint4 fragment(uint4 chunks, int i) const {
    const uint32_t upper = word(chunks, i / 2 * 2) >> i % 2 * 8,
                   lower = word(chunks, i / 2 * 2 + 1) >> i % 2 * 8;
    return {decode<0, 0>(upper), decode<0, 1>(lower), decode<1, 0>(upper), decode<1, 1>(lower)};
  }

  template <int kBatches>
  FK_DEVICE void add_scaled(float (&sums)[kBatches][4], const float (&terms)[kBatches][4]) const {
    const float by_row[] = {exact_scales.x, exact_scales.y};
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch)
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[batch][i] += terms[batch][i] * by_row[i / 2];
  }
};

// kRun slices in a row share their group.
template <class T, int kFormat, int kRun>
struct Int4Op : FloatOp<T, kFormat> {
  static constexpr int kBatchStride = kFormat == FK_INT4 && kRun == kSlices ? 1 : 4;

  template <class Group, int kBatches, class Activations>
  static FK_DEVICE void multiply_slice(float (&sums)[kBatches][4], const Group& group, uint4 chunks,
                                       uint32_t positions, int slice, const Activations& x) {
    if constexpr (is_sparse(kFormat)) {
      add_sparse_products<T>(sums, group.fragment(chunks, slice), positions, slice % 2, x);
    } else {
      add_products<T>(sums, group.fragment(chunks, slice % 2 * 2),
                      group.fragment(chunks, slice % 2 * 2 + 1), x);
    }
  }

  template <int kBatches>
  static FK_DEVICE float finish(const Problem&, float sum, int, float) {
    return sum * (1 / Group<T, scales_weights(kBatches, kRun)>::kUnit);
  }

  template <class Step, int kPanels, int kBatches>
  static FK_DEVICE void multiply(const Problem& p, const Step& step,
                                 float (&sums)[kPanels][kBatches][4]) {
    constexpr bool kScalesWeights = scales_weights(kBatches, kRun);
    constexpr int kLoadSlices = 2 * chunk_columns(kFormat) / 32;
    uint2 words[kPanels];
    uint4 chunks[kPanels];
#pragma unroll
    for (int first = 0; first < kSlices; first += kRun) {
      Group<T, kScalesWeights> groups[kPanels];
      float terms[kPanels][kBatches][4] = {};
#pragma unroll
      for (int slice = first; slice < first + kRun; ++slice) {
        const auto x = step.activations(slice);
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel) {
          uint32_t positions = 0;
          if constexpr (is_sparse(kFormat)) positions = step.positions(panel, slice, words[panel]);
          if (slice == first)
            groups[panel].load(p, step, panel, p.w.group_size == 32 ? first : first / 2);
          if (slice % kLoadSlices == 0) chunks[panel] = step.values(panel, slice / kLoadSlices);
          multiply_slice(kScalesWeights ? sums[panel] : terms[panel], groups[panel], chunks[panel],
                         positions, slice, x);
        }
      }
      if constexpr (!kScalesWeights) {
        if constexpr (Step::kJoint) await_sums(terms);
#pragma unroll
        for (int panel = 0; panel < kPanels; ++panel)
          groups[panel].add_scaled(sums[panel], terms[panel]);
      }
    }
  }
};

template <int kFormat>
fk_status multiply_groups(const Problem& p, cudaStream_t stream) {
  if (p.w.group_size == step_columns(kFormat)) return multiply<Int4Op, kFormat, kSlices>(p, stream);
  return multiply<Int4Op, kFormat, 1>(p, stream);
}

}  // namespace

fk_status multiply_int4(const Problem& p, cudaStream_t stream) {
  return multiply_groups<FK_INT4>(p, stream);
}

fk_status multiply_int4_sparse(const Problem& p, cudaStream_t stream) {
  return multiply_groups<FK_INT4_SPARSE>(p, stream);
}

}  // namespace fk::cuda
