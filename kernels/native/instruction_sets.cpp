// Asks the processor which of the builds of ops.cpp it can run.
#include <array>

#include "ops.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace sut {
namespace instruction_sets {

extern const Ops avx512_vnni, avx_vnni, avx512, avx2, neon, portable;

}  // namespace instruction_sets

namespace {

[[maybe_unused]] bool has_avx_vnni() {
#if defined(__x86_64__)  // older compilers have no name for it
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a & (1 << 4));
#else
  return false;
#endif
}

[[maybe_unused]] bool has_arm_dot_products() {
#if defined(__aarch64__) && defined(__APPLE__)
  int found = 0;
  size_t size = sizeof found;
  return sysctlbyname("hw.optional.arm.FEAT_DotProd", &found, &size, nullptr, 0) == 0 && found;
#elif defined(__aarch64__) && defined(__linux__)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return false;
#endif
}

}  // namespace

const Ops* const* available_ops() {
  static const auto found = [] {
    std::array<const Ops*, 6> list{};
    auto next = list.begin();
#ifdef SUT_BUILT_avx2
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {  // and so F16C
      const bool wide = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl");
#ifdef SUT_BUILT_avx512_vnni
      if (wide && __builtin_cpu_supports("avx512vnni")) *next++ = &instruction_sets::avx512_vnni;
#endif
#ifdef SUT_BUILT_avx_vnni
      if (has_avx_vnni()) *next++ = &instruction_sets::avx_vnni;
#endif
#ifdef SUT_BUILT_avx512
      if (wide) *next++ = &instruction_sets::avx512;
#endif
      *next++ = &instruction_sets::avx2;
    }
#endif
#ifdef SUT_BUILT_neon
    if (has_arm_dot_products()) *next++ = &instruction_sets::neon;
#endif
    *next = &instruction_sets::portable;
    return list;
  }();
  return found.data();
}

}  // namespace sut
