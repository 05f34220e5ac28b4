// The inner loop of the tree edit distance; see EditRow. Only for target.cpp.
#pragma once

#include "simd/vectors.h"

namespace sl::simd {
namespace {

constexpr size_t kEditNesting = kBytes == 64 ? 4 : 2;
constexpr size_t kEditCells = kEditLanes * kEditNesting;

template <class Cell>
void edit_row(const Columns* ranges, size_t count, const EditColumn* columns, EditRows<Cell> rows) {
  constexpr size_t kWidth = kBytes / sizeof(Cell);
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

  const auto cell = [](size_t column, size_t part) { return column * kEditCells + part * kWidth; };
  // The best of a cell's two choices that do not depend on the column before.
  const auto offered = [&](size_t column, size_t part) {
    const Cells before = load<Cells>(rows.before + columns[column].back + part * kWidth);
    const Cells paired = before + rows.subtree[columns[column].node];
    return larger(load<Cells>(rows.above + cell(column, part)), paired);
  };

  for (const Columns* range = ranges; range < ranges + count; ++range) {
    Cells best[kParts] = {};
    size_t j = range->first;
    const size_t end = range->end;
    // Each column waits for the one before it. Taking two at a time halves that wait.
    for (; j + 1 < end; j += 2) {
#pragma GCC unroll 4
      for (size_t part = 0; part < kParts; ++part) {
        const Cells keep_first = keep[columns[j].nesting][part];
        const Cells keep_second = keep[columns[j + 1].nesting][part];
        const Cells first = offered(j, part);
        const Cells second = larger(Cells(first & keep_first), offered(j + 1, part)) & keep_second;
        store(rows.out + cell(j, part), Cells(larger(best[part], first) & keep_first));
        best[part] = larger(smaller(best[part], Cells(keep_first & keep_second)), second);
        store(rows.out + cell(j + 1, part), best[part]);
      }
    }
    for (size_t part = 0; j < end && part < kParts; ++part) {
      const Cells last = larger(best[part], offered(j, part)) & keep[columns[j].nesting][part];
      store(rows.out + cell(j, part), last);
    }
  }
}

constexpr EditOps kEditOps = {kEditNesting, edit_row<uint16_t>, edit_row<uint32_t>};

}  // namespace
}  // namespace sl::simd
