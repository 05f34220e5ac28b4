// Chooses the instruction set: the best that the CPU has, unless STRUCTLENS_FAST_ISA names one.
#pragma once

#include <string>
#include <vector>

#include "simd/kernels.h"

namespace sl::simd {

// The kernels in use. Throws std::invalid_argument if the override cannot run on this CPU.
const Kernels& kernels();

std::string current_isa();

// From the plainest to the fastest.
std::vector<std::string> available_isas();

// For tests. Calls that are already running keep their kernels.
void use_isa(const std::string& name);

}  // namespace sl::simd
