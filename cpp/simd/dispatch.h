// Chooses the instruction set: the best that the CPU has, unless STRUCTLENS_FAST_ISA names one.
#pragma once

#include <string>
#include <type_traits>
#include <vector>

#include "simd/kernels.h"

namespace sl::simd {

// The kernels in use. Throws std::invalid_argument if the override cannot run on this CPU.
const Kernels& kernels();

// Of a float and a double variant, the one for T.
template <class T, template <class> class Ops>
const Ops<T>& variant_for(const Ops<float>& narrow, const Ops<double>& wide) {
  if constexpr (std::is_same_v<T, float>) {
    return narrow;
  } else {
    return wide;
  }
}

std::string current_isa();

// From the plainest to the fastest.
std::vector<std::string> available_isas();

// For tests. Calls that are already running keep their kernels.
void use_isa(const std::string& name);

}  // namespace sl::simd
