// The PTX instructions that the kernels use. Shared memory is named by its 32-bit address.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <stdint.h>

#include <type_traits>

#define FK_DEVICE __device__ __forceinline__

namespace fk::cuda {

template <class T>
constexpr bool kIsHalf = std::is_same_v<T, __half>;

// A kernel may start while its predecessor in the stream still runs (see `launch`). Until this
// call it must not read or write global memory.
FK_DEVICE void await_predecessor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next kernel start early, if it asked to.
FK_DEVICE void release_successor() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

FK_DEVICE uint32_t shared_address(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

FK_DEVICE void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Counts towards a barrier without waiting at it.
FK_DEVICE void signal_threads(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(barrier), "r"(threads) : "memory");
}

// Four 8x8 matrices of 16-bit items; lane 8i+r names row r of matrix i.
FK_DEVICE uint4 load_matrices(uint32_t row) {
  uint4 r;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r.x), "=r"(r.y), "=r"(r.z), "=r"(r.w)
               : "r"(row)
               : "memory");
  return r;
}

FK_DEVICE uint2 load_two_matrices_transposed(uint32_t row) {
  uint2 r;
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {%0,%1}, [%2];"
               : "=r"(r.x), "=r"(r.y)
               : "r"(row)
               : "memory");
  return r;
}

FK_DEVICE uint32_t load_matrix_transposed(uint32_t row) {
  uint32_t r;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%0}, [%1];"
               : "=r"(r)
               : "r"(row)
               : "memory");
  return r;
}

FK_DEVICE void store_matrices_transposed(uint32_t row, uint4 v) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1,%2,%3,%4};" ::"r"(row),
               "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)
               : "memory");
}

FK_DEVICE uint32_t load_2_bytes(uint32_t address) {
  uint32_t r;
  asm volatile("ld.shared.u16 %0, [%1];" : "=r"(r) : "r"(address) : "memory");
  return r;
}

FK_DEVICE uint2 load_8_bytes(uint32_t address) {
  uint2 r;
  asm volatile("ld.shared.v2.b32 {%0,%1}, [%2];" : "=r"(r.x), "=r"(r.y) : "r"(address) : "memory");
  return r;
}

FK_DEVICE uint32_t word(uint4 v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }

// (a & mask) | bits in one instruction; the compiler spends two when both are constants.
FK_DEVICE uint32_t mask_and_set(uint32_t a, uint32_t mask, uint32_t bits) {
  uint32_t r;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(r) : "r"(a), "r"(mask), "r"(bits));
  return r;
}

// Like __byte_perm, but a selector's top bit spreads the sign of its byte.
FK_DEVICE uint32_t permute_bytes(uint32_t a, uint32_t selectors) {
  uint32_t r;
  asm("prmt.b32 %0, %1, 0, %2;" : "=r"(r) : "r"(a), "r"(selectors));
  return r;
}

}  // namespace fk::cuda
