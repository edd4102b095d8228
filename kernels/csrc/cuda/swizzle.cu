// Swizzled weights. ldmatrix turns two 16-bit chunks of a panel into an A fragment as they lie.
#include "matmul.cuh"

namespace fk::cuda {
namespace {

template <class T>
struct Swizzled : FloatOp<T, FK_SWIZZLE> {
  template <class Step, int kPanels, int kBatches>
  static FK_DEVICE void multiply(const Problem&, const Step& step,
                                 float (&sums)[kPanels][kBatches][4]) {
#pragma unroll
    for (int i = 0; i < Step::kChunks / kTileChunks; ++i) {
      const auto x = step.activations(i);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel)
        add_products<T>(sums[panel], step.values(panel, 2 * i), step.values(panel, 2 * i + 1), x);
    }
  }
};

template <class T>
struct SwizzledFp8 : FloatOp<T, FK_SWIZZLE_FP8> {
  // The part of row n's scale that its weights get. Sums of fp16 are far from float32's limits.
  static FK_DEVICE float early(const Problem& p, int n) {
    return kIsHalf<T> || !p.w.scales ? 1 : early_factor(static_cast<const float*>(p.w.scales)[n]);
  }

  FK_DEVICE void begin(const Problem& p, int first_n) {
#pragma unroll
    for (int i = 0; i < 2 * kWarpPanels; ++i) {
      const int n = min(first_n + i * kOctet + lane() / 4, static_cast<int>(p.w.n) - 1);
      early_factors[i / 2][i % 2] = Pair<T>(T(early(p, n)), T(early(p, n)));
    }
  }

  // Moving an fp8 number's fields into place leaves it too small by the difference of the two
  // exponent biases: 2^8 or 2^120, and half of that for fnuz.
  static FK_DEVICE Pair<T> rebias(bool fnuz) {
    return bit_cast<Pair<T>>(kIsHalf<T> ? (fnuz ? 0x58005800 : 0x5c005c00)
                                        : (fnuz ? 0x7b007b00 : 0x7b807b80));
  }

  // The first or the last two of four codes.
  static FK_DEVICE uint32_t widen(uint32_t codes, int half, Pair<T> factor) {
    constexpr int kShift = kIsHalf<T> ? 7 : 4;
    const uint32_t extended = permute_bytes(codes, half ? 0xb3a2 : 0x9180);
    const uint32_t bits = extended << kShift & (0x80008000 | 0x007f007f << kShift);
    return bit_cast<uint32_t>(__hmul2(bit_cast<Pair<T>>(bits), factor));
  }

  FK_DEVICE uint4 decode(uint32_t upper, uint32_t lower, int panel, bool fnuz) const {
    const auto factor = [&](int row) {
      return kIsHalf<T> ? rebias(fnuz) : __hmul2(rebias(fnuz), early_factors[panel][row]);
    };
    return {widen(upper, 0, factor(0)), widen(lower, 0, factor(1)), widen(upper, 1, factor(0)),
            widen(lower, 1, factor(1))};
  }

  // Two e4m3fn codes, by Hopper's own instruction.
  static FK_DEVICE uint32_t convert(uint32_t codes, Pair<T> factor) {
    uint32_t halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<uint16_t>(codes)));
    if constexpr (kIsHalf<T>) return halves;
    const float2 values = __half22float2(bit_cast<__half2>(halves));
    const uint32_t tops = __byte_perm(__float_as_uint(values.x), __float_as_uint(values.y), 0x7632);
    return bit_cast<uint32_t>(__hmul2(bit_cast<Pair<T>>(tops), factor));
  }

  FK_DEVICE uint4 convert(uint4 pairs, int panel) const {
    const Pair<T>* factors = early_factors[panel];
    return {convert(pairs.x, factors[0]), convert(pairs.y, factors[1]),
            convert(pairs.z, factors[0]), convert(pairs.w, factors[1])};
  }

  // Some byte's top bit is set if any of the four codes is a NaN.
  static FK_DEVICE uint32_t nan_marks(uint32_t codes, bool fnuz) {
    const uint32_t zero_if_nan =
        (codes ^ (fnuz ? 0x80808080 : 0x7f7f7f7f)) & (fnuz ? 0xffffffff : 0x7f7f7f7f);
    return (zero_if_nan - 0x01010101) & ~zero_if_nan;
  }

  // One NaN spoils its whole row, so it is enough to plant one for each row of a step that has any.
  template <class Step, int kPanels, int kBatches>
  FK_DEVICE void multiply(const Problem& p, const Step& step,
                          float (&sums)[kPanels][kBatches][4]) const {
    const bool fnuz = p.w.dtype == FK_E4M3FNUZ;
    uint2 marks[kPanels] = {};
    // All at once, so that the second half arrives while the first is multiplied.
    uint4 pairs[kTileChunks];
    if constexpr (Step::kWide)
#pragma unroll
      for (int chunk = 0; chunk < kTileChunks; ++chunk) pairs[chunk] = step.code_pairs(chunk);
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const auto x = step.activations(i);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        if constexpr (Step::kWide) {
          add_products<T>(sums[panel], convert(pairs[2 * i], panel),
                          convert(pairs[2 * i + 1], panel), x);
        } else {
          const uint4 codes = step.values(panel, i);
          marks[panel].x |= nan_marks(codes.x, fnuz) | nan_marks(codes.z, fnuz);
          marks[panel].y |= nan_marks(codes.y, fnuz) | nan_marks(codes.w, fnuz);
          uint4 last = decode(codes.z, codes.w, panel, fnuz);
          if (i == 1 && marks[panel].x & 0x80808080) last.x = kMagnitudeBits;
          if (i == 1 && marks[panel].y & 0x80808080) last.y = kMagnitudeBits;
          add_products<T>(sums[panel], decode(codes.x, codes.y, panel, fnuz), last, x);
        }
      }
    }
  }

  static FK_DEVICE float row_scale(const Problem& p, int n) {
    return p.w.scales ? __fdividef(static_cast<const float*>(p.w.scales)[n], early(p, n)) : 1;
  }

  Pair<T> early_factors[kWarpPanels][2];  // of rows g and g+8
};

}  // namespace

fk_status multiply_swizzled(const Problem& p, cudaStream_t stream) {
  return multiply<Swizzled>(p, stream);
}

fk_status multiply_fp8(const Problem& p, cudaStream_t stream) {
  return multiply<SwizzledFp8>(p, stream);
}

}  // namespace fk::cuda
