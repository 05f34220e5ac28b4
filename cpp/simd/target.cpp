// Compiled once per instruction set, with SL_TARGET naming it. Everything but the table has
// internal linkage, and the table needs no code to initialise it.
#include "simd/align.h"
#include "simd/dots.h"
#include "simd/edit_row.h"
#include "simd/filter.h"
#include "simd/kd_search.h"
#include "simd/rows.h"
#include "simd/scores.h"
#include "simd/spanning.h"

namespace sl::simd::SL_TARGET {

extern const Kernels kKernels;
constexpr Kernels kKernels = {
    kRowOps<float>,
    kRowOps<double>,
    kInt8Filter,
    kFilter<Int16>,
    kKdOps,
    kEditOps,
    align,
    find_crossings,
    add_dots<float>,
    add_dots<double>,
    kScoreOps<float>,
    kScoreOps<double>,
    kPrimOps<float>,
    kPrimOps<double>,
    max_plus,
};

}  // namespace sl::simd::SL_TARGET
