// The functions of mma.cuh for joint blocks, on sm_90a. Four warps issue each instruction together.
// It takes the same A fragments, reads x straight from shared memory and runs asynchronously.
#pragma once

#include "mma.cuh"
#include "wide_tiling.cuh"

namespace fk::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWgmma = true;
#else
constexpr bool kHasWgmma = false;
#endif

// Describes 64 bytes of each row of x where they lie.
struct SharedActivations {
  FK_DEVICE SharedActivations(uint32_t start, int offset, int segment_bytes) {
    const uint64_t batch_stride = kBatchRows * segment_bytes,
                   swizzle = segment_bytes == 128 ? 1 : 2;
    descriptor = swizzle << 62 | batch_stride / 16 << 32 | (start % (1 << 18) / 16 + offset / 16);
  }

  FK_DEVICE uint64_t second_half() const { return descriptor + 32 / 16; }

  uint64_t descriptor;
};

template <int kPending>
FK_DEVICE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// The empty statements keep the compiler from reading a sum before the wait.
template <class Sum, int kPanels, int kBatches>
FK_DEVICE void await_sums(Sum (&sums)[kPanels][kBatches][4]) {
  await_products<0>();
#pragma unroll
  for (int i = 0; i < kPanels * kBatches; ++i) {
    Sum(&d)[4] = sums[i / kBatches][i % kBatches];
    if constexpr (std::is_same_v<Sum, float>) {
      asm volatile("" : FK_FOUR("+f", d));
    } else {
      asm volatile("" : FK_FOUR("+r", d));
    }
  }
}

// The newest products stay under way while the caller decodes the next weights, even into the next
// step. They still read their operands' registers, so a step must start products at least twice,
// and load the weights and positions for each only when its turn has come.
template <class Issue>
FK_DEVICE void start_products(Issue issue) {
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  issue();
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  await_products<1>();
}

// The sums of so many batches: as operands, and their places in the instruction.
#define FK_SUMS_2(kind) FK_FOUR(kind, d[0]), FK_FOUR(kind, d[1])
#define FK_SUMS_3(kind) FK_SUMS_2(kind), FK_FOUR(kind, d[2])
#define FK_SUMS_4(kind) FK_SUMS_3(kind), FK_FOUR(kind, d[3])
#define FK_SUMS_5(kind) FK_SUMS_4(kind), FK_FOUR(kind, d[4])
#define FK_SUMS_6(kind) FK_SUMS_5(kind), FK_FOUR(kind, d[5])
#define FK_SUMS_7(kind) FK_SUMS_6(kind), FK_FOUR(kind, d[6])
#define FK_SUMS_8(kind) FK_SUMS_7(kind), FK_FOUR(kind, d[7])
#define FK_SUMS_9(kind) FK_SUMS_8(kind), FK_FOUR(kind, d[8])
#define FK_SUMS_10(kind) FK_SUMS_9(kind), FK_FOUR(kind, d[9])
#define FK_SUMS_11(kind) FK_SUMS_10(kind), FK_FOUR(kind, d[10])
#define FK_SUMS_12(kind) FK_SUMS_11(kind), FK_FOUR(kind, d[11])
#define FK_SUMS_13(kind) FK_SUMS_12(kind), FK_FOUR(kind, d[12])
#define FK_SUMS_14(kind) FK_SUMS_13(kind), FK_FOUR(kind, d[13])
#define FK_SUMS_15(kind) FK_SUMS_14(kind), FK_FOUR(kind, d[14])
#define FK_SUMS_16(kind) FK_SUMS_15(kind), FK_FOUR(kind, d[15])
#define FK_SUMS_17(kind) FK_SUMS_16(kind), FK_FOUR(kind, d[16])
#define FK_SUMS_18(kind) FK_SUMS_17(kind), FK_FOUR(kind, d[17])
#define FK_SUMS_19(kind) FK_SUMS_18(kind), FK_FOUR(kind, d[18])
#define FK_SUMS_20(kind) FK_SUMS_19(kind), FK_FOUR(kind, d[19])
#define FK_SUMS_21(kind) FK_SUMS_20(kind), FK_FOUR(kind, d[20])
#define FK_SUMS_22(kind) FK_SUMS_21(kind), FK_FOUR(kind, d[21])
#define FK_SUMS_23(kind) FK_SUMS_22(kind), FK_FOUR(kind, d[22])
#define FK_SUMS_24(kind) FK_SUMS_23(kind), FK_FOUR(kind, d[23])
#define FK_SUMS_25(kind) FK_SUMS_24(kind), FK_FOUR(kind, d[24])
#define FK_SUMS_26(kind) FK_SUMS_25(kind), FK_FOUR(kind, d[25])
#define FK_SUMS_27(kind) FK_SUMS_26(kind), FK_FOUR(kind, d[26])
#define FK_SUMS_28(kind) FK_SUMS_27(kind), FK_FOUR(kind, d[27])
#define FK_SUMS_29(kind) FK_SUMS_28(kind), FK_FOUR(kind, d[28])
#define FK_SUMS_30(kind) FK_SUMS_29(kind), FK_FOUR(kind, d[29])
#define FK_SUMS_31(kind) FK_SUMS_30(kind), FK_FOUR(kind, d[30])
#define FK_SUMS_32(kind) FK_SUMS_31(kind), FK_FOUR(kind, d[31])
#define FK_PLACES_2 "%0,%1,%2,%3,%4,%5,%6,%7"
#define FK_PLACES_3 FK_PLACES_2 ",%8,%9,%10,%11"
#define FK_PLACES_4 FK_PLACES_3 ",%12,%13,%14,%15"
#define FK_PLACES_5 FK_PLACES_4 ",%16,%17,%18,%19"
#define FK_PLACES_6 FK_PLACES_5 ",%20,%21,%22,%23"
#define FK_PLACES_7 FK_PLACES_6 ",%24,%25,%26,%27"
#define FK_PLACES_8 FK_PLACES_7 ",%28,%29,%30,%31"
#define FK_PLACES_9 FK_PLACES_8 ",%32,%33,%34,%35"
#define FK_PLACES_10 FK_PLACES_9 ",%36,%37,%38,%39"
#define FK_PLACES_11 FK_PLACES_10 ",%40,%41,%42,%43"
#define FK_PLACES_12 FK_PLACES_11 ",%44,%45,%46,%47"
#define FK_PLACES_13 FK_PLACES_12 ",%48,%49,%50,%51"
#define FK_PLACES_14 FK_PLACES_13 ",%52,%53,%54,%55"
#define FK_PLACES_15 FK_PLACES_14 ",%56,%57,%58,%59"
#define FK_PLACES_16 FK_PLACES_15 ",%60,%61,%62,%63"
#define FK_PLACES_17 FK_PLACES_16 ",%64,%65,%66,%67"
#define FK_PLACES_18 FK_PLACES_17 ",%68,%69,%70,%71"
#define FK_PLACES_19 FK_PLACES_18 ",%72,%73,%74,%75"
#define FK_PLACES_20 FK_PLACES_19 ",%76,%77,%78,%79"
#define FK_PLACES_21 FK_PLACES_20 ",%80,%81,%82,%83"
#define FK_PLACES_22 FK_PLACES_21 ",%84,%85,%86,%87"
#define FK_PLACES_23 FK_PLACES_22 ",%88,%89,%90,%91"
#define FK_PLACES_24 FK_PLACES_23 ",%92,%93,%94,%95"
#define FK_PLACES_25 FK_PLACES_24 ",%96,%97,%98,%99"
#define FK_PLACES_26 FK_PLACES_25 ",%100,%101,%102,%103"
#define FK_PLACES_27 FK_PLACES_26 ",%104,%105,%106,%107"
#define FK_PLACES_28 FK_PLACES_27 ",%108,%109,%110,%111"
#define FK_PLACES_29 FK_PLACES_28 ",%112,%113,%114,%115"
#define FK_PLACES_30 FK_PLACES_29 ",%116,%117,%118,%119"
#define FK_PLACES_31 FK_PLACES_30 ",%120,%121,%122,%123"
#define FK_PLACES_32 FK_PLACES_31 ",%124,%125,%126,%127"

// The operands after B switch accumulation on, and negation and transposition off.
#define FK_INTEGER_TAIL(positions_and_half) "1;"
#define FK_DENSE_TAIL(positions_and_half) "1, 1, 1, 0;"
#define FK_SPARSE_TAIL(positions_and_half) positions_and_half ", 1, 1, 1, 0;"

#define FK_WGMMA_IF(batches, rows, a_and_b, sparsity, variant, depth_and_types, kind, tail) \
  if constexpr (kBatches == batches)                                                        \
    asm volatile("wgmma.mma_async" variant ".sync.aligned.m64n" #rows depth_and_types       \
                 " {" FK_PLACES_##batches "}, " a_and_b ", " tail(sparsity)                 \
                 : FK_SUMS_##batches(kind)                                                  \
                 : FK_FRAGMENT(a), "l"(b), "r"(positions), "n"(kHalf));                     \
  else

#define FK_WGMMA(...)                                                            \
  FK_WGMMA_IF(2, 16, "{%8,%9,%10,%11}, %12", "%13, %14", __VA_ARGS__)            \
  FK_WGMMA_IF(8, 64, "{%32,%33,%34,%35}, %36", "%37, %38", __VA_ARGS__)          \
  FK_WGMMA_IF(9, 72, "{%36,%37,%38,%39}, %40", "%41, %42", __VA_ARGS__)          \
  FK_WGMMA_IF(10, 80, "{%40,%41,%42,%43}, %44", "%45, %46", __VA_ARGS__)         \
  FK_WGMMA_IF(11, 88, "{%44,%45,%46,%47}, %48", "%49, %50", __VA_ARGS__)         \
  FK_WGMMA_IF(12, 96, "{%48,%49,%50,%51}, %52", "%53, %54", __VA_ARGS__)         \
  FK_WGMMA_IF(13, 104, "{%52,%53,%54,%55}, %56", "%57, %58", __VA_ARGS__)        \
  FK_WGMMA_IF(14, 112, "{%56,%57,%58,%59}, %60", "%61, %62", __VA_ARGS__)        \
  FK_WGMMA_IF(15, 120, "{%60,%61,%62,%63}, %64", "%65, %66", __VA_ARGS__)        \
  FK_WGMMA_IF(16, 128, "{%64,%65,%66,%67}, %68", "%69, %70", __VA_ARGS__)        \
  FK_WGMMA_IF(17, 136, "{%68,%69,%70,%71}, %72", "%73, %74", __VA_ARGS__)        \
  FK_WGMMA_IF(18, 144, "{%72,%73,%74,%75}, %76", "%77, %78", __VA_ARGS__)        \
  FK_WGMMA_IF(19, 152, "{%76,%77,%78,%79}, %80", "%81, %82", __VA_ARGS__)        \
  FK_WGMMA_IF(20, 160, "{%80,%81,%82,%83}, %84", "%85, %86", __VA_ARGS__)        \
  FK_WGMMA_IF(21, 168, "{%84,%85,%86,%87}, %88", "%89, %90", __VA_ARGS__)        \
  FK_WGMMA_IF(22, 176, "{%88,%89,%90,%91}, %92", "%93, %94", __VA_ARGS__)        \
  FK_WGMMA_IF(23, 184, "{%92,%93,%94,%95}, %96", "%97, %98", __VA_ARGS__)        \
  FK_WGMMA_IF(24, 192, "{%96,%97,%98,%99}, %100", "%101, %102", __VA_ARGS__)     \
  FK_WGMMA_IF(27, 216, "{%108,%109,%110,%111}, %112", "%113, %114", __VA_ARGS__) \
  FK_WGMMA_IF(28, 224, "{%112,%113,%114,%115}, %116", "%117, %118", __VA_ARGS__) \
  FK_WGMMA_IF(29, 232, "{%116,%117,%118,%119}, %120", "%121, %122", __VA_ARGS__) \
  FK_WGMMA_IF(30, 240, "{%120,%121,%122,%123}, %124", "%125, %126", __VA_ARGS__) \
  FK_WGMMA_IF(31, 248, "{%124,%125,%126,%127}, %128", "%129, %130", __VA_ARGS__) \
  FK_WGMMA_IF(32, 256, "{%128,%129,%130,%131}, %132", "%133, %134", __VA_ARGS__) \
  static_assert(kBatches < 0, "no instruction is listed for so many batches");

// kHalf is -1 for a dense fragment.
template <class T, int kHalf = -1, class Sum, int kBatches>
FK_DEVICE void wgmma(Sum (&d)[kBatches][4], uint4 a, uint64_t b, uint32_t positions = 0) {
  if constexpr (kBatches > 24 && max_groups(kBatches) == 3) {
    // ptxas wants an instruction to fit the 128 registers that such a block's threads start with.
    constexpr int kFirst = 16;
    wgmma<T, kHalf>(reinterpret_cast<Sum(&)[kFirst][4]>(d), a, b, positions);
    wgmma<T, kHalf>(reinterpret_cast<Sum(&)[kBatches - kFirst][4]>(d[kFirst]), a,
                    b + kFirst * kBatchRows * kWideSegmentBytes / 16, positions);
  } else if constexpr (std::is_same_v<T, int8_t>) {
    FK_WGMMA("", "k32.s32.u8.s8", "+r", FK_INTEGER_TAIL)
  } else if constexpr (kHalf < 0 && kIsHalf<T>) {
    FK_WGMMA("", "k16.f32.f16.f16", "+f", FK_DENSE_TAIL)
  } else if constexpr (kHalf < 0) {
    FK_WGMMA("", "k16.f32.bf16.bf16", "+f", FK_DENSE_TAIL)
  } else if constexpr (kIsHalf<T>) {
    FK_WGMMA(".sp", "k32.f32.f16.f16", "+f", FK_SPARSE_TAIL)
  } else {
    FK_WGMMA(".sp", "k32.f32.bf16.bf16", "+f", FK_SPARSE_TAIL)
  }
}

template <class T, class Sum, int kBatches>
FK_DEVICE void add_products(Sum (&sums)[kBatches][4], uint4 first, uint4 second,
                            const SharedActivations& x) {
  start_products([&] {
    wgmma<T>(sums, first, x.descriptor);
    wgmma<T>(sums, second, x.second_half());
  });
}

template <class T, int kBatches>
FK_DEVICE void add_sparse_products(float (&sums)[kBatches][4], uint4 kept, uint32_t positions,
                                   int half, const SharedActivations& x) {
  start_products([&] {
    if (half) {
      wgmma<T, 1>(sums, kept, x.descriptor, positions);
    } else {
      wgmma<T, 0>(sums, kept, x.descriptor, positions);
    }
  });
}

}  // namespace fk::cuda
