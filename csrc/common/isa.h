// Instruction sets, and the choice among them at run time.
//
// A kernel is declared once, as `template <Isa, class T> void kernel(...)`. Its source is compiled
// for each set, with PHYSIO_TARGET naming the set and the namespace of its vector code.
#pragma once

#include <type_traits>

namespace physio_ext {

enum class Isa { baseline, avx2, avx512 };

constexpr int vector_bytes(Isa isa) { return isa == Isa::avx512 ? 64 : isa == Isa::avx2 ? 32 : 16; }

inline bool is_supported(Isa isa) {
#ifdef PHYSIO_AVX512_ON_AVX2
  if (isa == Isa::avx512) isa = Isa::avx2;
#endif
#ifdef __x86_64__
  if (isa == Isa::avx2) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (isa == Isa::avx512) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
  }
#endif
  return isa == Isa::baseline;
}

// Calls `call` with the instruction set as a compile-time constant.
template <class Call>
void with_isa([[maybe_unused]] Isa isa, Call call) {
#ifdef __x86_64__
  if (isa == Isa::avx512) return call(std::integral_constant<Isa, Isa::avx512>{});
  if (isa == Isa::avx2) return call(std::integral_constant<Isa, Isa::avx2>{});
#endif
  call(std::integral_constant<Isa, Isa::baseline>{});
}

}  // namespace physio_ext
