#include "tree_edit/unit_mapping.h"

#include <cstdio>
#include <stdexcept>

#include "tree_edit/limits.h"
#include "tree_edit/zhang_shasha.h"

namespace sl {
namespace {

// `Distance` holds n + m. The `rows` and `columns` are the plan's trees, in its direction.
template <class Distance>
class UnitCosts {
 public:
  using Cell = Distance;

  UnitCosts(const EditPlan& plan, const Postorder& rows, const Postorder& columns, Stop& stop)
      : plan_(plan), rows_(rows), columns_(columns) {
    subtree_scores(plan, scores_.reserve(rows.size() * columns.size()), stop);
  }

  Cell remove(uint32_t) const { return 1; }
  Cell insert(uint32_t) const { return 1; }
  Cell rename(uint32_t x, uint32_t y) const {
    return plan_.rows->rows[x].label == plan_.columns->rows[y].label ? 0 : 1;
  }
  Cell subtrees(uint32_t x, uint32_t y) const {
    return Cell(rows_.size_of(x) + columns_.size_of(y) - scores_.data()[x * columns_.size() + y]);
  }
  void found(uint32_t, uint32_t, Cell) const {}

 private:
  const EditPlan& plan_;
  const Postorder &rows_, &columns_;
  Buffer<Cell> scores_;
};

template <class Distance>
int64_t walk_back(const EditPlan& plan, const Postorder& rows, const Postorder& columns,
                  Mapping& mapping, Stop& stop) {
  UnitCosts<Distance> costs(plan, rows, columns, stop);
  const Band whole{int64_t(rows.size()), int64_t(columns.size())};
  mapping = ForestTable<UnitCosts<Distance>>(rows, columns, whole, costs, stop).mapping();
  return costs.subtrees(uint32_t(rows.size() - 1), uint32_t(columns.size() - 1));
}

void check_memory(const EditPlan& plan, size_t cell_bytes) {
  const size_t n = plan.rows->size();
  const size_t m = plan.columns->size();
  const double table = double(cell_bytes) * double(n) * double(m);
  const double bytes = table + std::max(plan.bytes, table);
  if (bytes <= kMaxBytesOfAPair) return;
  char message[200];
  std::snprintf(message, sizeof message,
                "the mapping of these trees (%zu and %zu nodes) needs %.1f GB, past the limit of "
                "%.0f GB",
                n, m, bytes / kGigabyte, kMaxBytesOfAPair / kGigabyte);
  throw std::length_error(message);
}

}  // namespace

int64_t unit_mapping(PreparedTree& a, PreparedTree& b, Mapping& mapping, Stop& stop) {
  EditTree& first = a.for_tables();
  EditTree& second = b.for_tables();
  const EditPlan chosen = plan(first, second);
  const bool is_short = a.size() + b.size() <= UINT16_MAX;
  check_memory(chosen, is_short ? sizeof(uint16_t) : sizeof(uint32_t));
  const bool swapped = chosen.rows == &second.sides[0] || chosen.rows == &second.sides[1];
  const bool mirrored = chosen.rows == &first.sides[1] || chosen.rows == &second.sides[1];
  const Postorder rows(Children((swapped ? b : a).tree().heads), mirrored);
  const Postorder columns(Children((swapped ? a : b).tree().heads), mirrored);
  const int64_t distance = is_short ? walk_back<uint16_t>(chosen, rows, columns, mapping, stop)
                                    : walk_back<uint32_t>(chosen, rows, columns, mapping, stop);
  if (swapped) {
    for (auto& pair : mapping) std::swap(pair[0], pair[1]);
    std::sort(mapping.begin(), mapping.end());
  }
  return distance;
}

}  // namespace sl
