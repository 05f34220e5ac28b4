// The inner loop of the tree edit distance; see EditRow. Only for target.cpp.
#pragma once

#include "simd/vectors.h"

namespace sl::simd {
namespace {

template <class Cell>
void edit_row(const Forest* forests, size_t count, const uint32_t* span, const Cell* subtree,
              const Cell* before, const Cell* above, Cell* out, size_t lanes) {
  using Cells = Vec<Cell, kEditLanes>;
  const auto keep = Cells(Cells{0, 1, 2, 3, 4, 5, 6, 7} < Cell(smaller(lanes, kEditLanes)));
  for (const Forest* forest = forests; forest < forests + count; ++forest) {
    const uint32_t* spans = span + forest->first;
    const Cell* scores = subtree + forest->first;
    const size_t size = forest->size;
    Cells best = {};
    store(out, best);
#pragma GCC unroll 4
    for (size_t j = 0; j < size; ++j) {
      const size_t at = (j + 1) * kEditLanes;
      const Cells paired = load<Cells>(before + (at - kEditLanes * spans[j])) + scores[j];
      best = larger(best, larger(load<Cells>(above + at), paired));
      store(out + at, best & keep);
    }
    const size_t cells = (size + 1) * kEditLanes;
    before += cells;
    above += cells;
    out += cells;
  }
}

}  // namespace
}  // namespace sl::simd
