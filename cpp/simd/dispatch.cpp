#include "simd/dispatch.h"

#include <atomic>
#include <cstdlib>
#include <stdexcept>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace sl::simd {

#define SL_DECLARE(target)       \
  namespace target {             \
  extern const Kernels kKernels; \
  }
SL_DECLARE(baseline)
SL_DECLARE(avx2)
SL_DECLARE(avx512)
SL_DECLARE(avx512_vnni)
SL_DECLARE(neon_dotprod)

namespace {

struct Isa {
  std::string name;
  const Kernels* kernels;
};

std::vector<Isa> detect() {
  std::vector<Isa> found = {{"baseline", &baseline::kKernels}};
#if defined(__x86_64__)
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  constexpr unsigned kAvxRegisters = 0x06;
  constexpr unsigned kAvx512Registers = 0xE6;
  unsigned a, b, c, d, saved;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return found;
  // The CPU's flags are not enough: the operating system must save the wider registers too.
  asm volatile("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d)) return found;
  if (!has(saved, kAvxRegisters) || !has(b, bit_AVX2)) return found;
  found.push_back({"avx2", &avx2::kKernels});
  if (!has(saved, kAvx512Registers) ||
      !has(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL)) {
    return found;
  }
  found.push_back({"avx512", &avx512::kKernels});
  if (has(c, bit_AVX512VNNI)) found.push_back({"avx512-vnni", &avx512_vnni::kKernels});
#elif defined(__aarch64__)
  found.push_back({"neon", &baseline::kKernels});  // NEON is part of the AArch64 baseline
#if defined(__APPLE__)
  found.push_back({"neon-dotprod", &neon_dotprod::kKernels});
#elif defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) {
    found.push_back({"neon-dotprod", &neon_dotprod::kKernels});
  }
#endif
#endif
  return found;
}

const std::vector<Isa> supported = detect();
std::atomic<const Isa*> chosen{nullptr};

const Isa* find(const std::string& name) {
  std::string names;
  for (const Isa& isa : supported) {
    if (isa.name == name) return &isa;
    names += (names.empty() ? "" : ", ") + isa.name;
  }
  throw std::invalid_argument("STRUCTLENS_FAST_ISA is '" + name + "', but this CPU runs: " + names);
}

const Isa& current() {
  if (!chosen) {
    const char* forced = std::getenv("STRUCTLENS_FAST_ISA");
    chosen = forced && *forced ? find(forced) : &supported.back();
  }
  return *chosen;
}

}  // namespace

const Kernels& kernels() { return *current().kernels; }

std::string current_isa() { return current().name; }

std::vector<std::string> available_isas() {
  std::vector<std::string> names;
  for (const Isa& isa : supported) names.push_back(isa.name);
  return names;
}

void use_isa(const std::string& name) { chosen = find(name); }

}  // namespace sl::simd
