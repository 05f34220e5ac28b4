// The inner loop of the tree edit distance; see EditRow. Only for target.cpp.
#pragma once

#include "simd/vectors.h"

namespace sl::simd {
namespace {

template <class Cell>
void edit_row(const Forest* forests, size_t count, const EditColumn* columns, EditRows<Cell> rows) {
  constexpr size_t kWidth = kEditCells * sizeof(Cell) < kBytes ? kEditCells : kBytes / sizeof(Cell);
  constexpr size_t kParts = kEditCells / kWidth;
  using Cells = Vec<Cell, kWidth>;

  Cells keep[kEditNesting + 1][kParts];
  for (size_t part = 0; part < kParts; ++part) {
    Cells cell;
    for (size_t lane = 0; lane < kWidth; ++lane) cell[lane] = Cell(part * kWidth + lane);
    const auto open = Cells(cell % kEditLanes < Cell(smaller(rows.lanes, kEditLanes)));
    for (size_t nesting = 0; nesting <= kEditNesting; ++nesting) {
      keep[nesting][part] = open & Cells(cell < Cell(nesting * kEditLanes));
    }
  }

  size_t at = 0;
  for (const Forest* forest = forests; forest < forests + count; ++forest) {
    Cells best[kParts] = {};
    for (size_t part = 0; part < kParts; ++part) store(rows.out + at + part * kWidth, best[part]);
    at += kEditCells;
    const Cell* scores = rows.subtree + forest->first;
    const size_t size = forest->size;
#pragma GCC unroll 4
    for (size_t j = 0; j < size; ++j) {
      const EditColumn column = columns[j];
      const Cell score = scores[j];
#pragma GCC unroll 4
      for (size_t part = 0; part < kParts; ++part) {
        const Cells paired = load<Cells>(rows.before + column.back + part * kWidth) + score;
        const Cells fresh = larger(load<Cells>(rows.above + at), paired);
        best[part] = larger(best[part], fresh) & keep[column.nesting][part];
        store(rows.out + at, best[part]);
        at += kWidth;
      }
    }
    columns += size;
  }
}

}  // namespace
}  // namespace sl::simd
