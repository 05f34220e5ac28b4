#include "tree_edit/banded.h"

#include <cstdio>
#include <numeric>
#include <stdexcept>

#include "tree_edit/limits.h"

namespace sl {
namespace {

using Side = CostedTree::Side;

constexpr double kMaxCells = 5e10;
// A band that may be too narrow has lower limits, so that trees far apart are soon refused.
constexpr double kMaxCellsOfATry = 1e10;
constexpr double kMaxPairsOfATry = 1e8;
// It is tried only if it costs at most this share of one that is certain to do.
constexpr double kShareForATry = 0.15;
constexpr int64_t kGrowth = 3;
// Measured on zigzags, whose nodes lie in the most tables.
constexpr double kWidthPerTable = 3;
constexpr double kRoundingOfSums = 1 + 1e-9;
constexpr size_t kRowsPerPoll = 256;

class BandCosts {
 public:
  using Cell = double;

  BandCosts(const Side& a, const Side& b, Band band, Renames& renames)
      : a_(a), b_(b), renames_(renames), stride_(band.stride(b.size())) {
    const size_t cells = a.size() * stride_ + b.size();
    subtrees_.reserve(cells);
    if (band.deletions < int64_t(a.size())) std::fill_n(subtrees_.data(), cells, kInfiniteCost);
  }

  double remove(uint32_t x) const { return a_.costs[x]; }
  double insert(uint32_t y) const { return b_.costs[y]; }
  double rename(uint32_t x, uint32_t y) const {
    return renames_.between(a_.labels[x], b_.labels[y]);
  }
  double subtrees(uint32_t x, uint32_t y) const { return subtrees_.data()[x * stride_ + y]; }
  void found(uint32_t x, uint32_t y, double value) { subtrees_.data()[x * stride_ + y] = value; }

 private:
  const Side &a_, &b_;
  Renames& renames_;
  const size_t stride_;
  Buffer<double> subtrees_;
};

// Fills the table of each two paths that start in the band, as far up as their subtrees can pair.
void fill_tables(const Side& a, const Side& b, Band band, BandCosts& costs,
                 ForestTable<BandCosts>& table, Stop& stop) {
  size_t paths = 0;
  for (const uint32_t keyroot : a.keyroots) {
    stop.check_every(kRowsPerPoll, paths++);
    const int64_t top = a.first[keyroot];
    // A subtree that starts later is nested in this one or apart from it, so it goes first.
    const uint32_t* leaf =
        first_not(all_of(b.leaves), [&](int64_t left) { return left <= top + band.insertions; });
    while (leaf != b.leaves.data() && band.holds(top - leaf[-1])) {
      const uint32_t left = *--leaf;
      const Band inside = band.after(top - left);
      uint32_t i = keyroot;
      uint32_t j = b.keyroot_of[left];
      for (int64_t surplus; !inside.holds(surplus = (i - top) - (j - left));) {
        if (surplus > 0) {
          i = a.first_child[i];
        } else {
          j = b.first_child[j];
        }
      }
      if (i == top && j == left) {  // two leaves, as most are
        costs.found(i, j, std::min(costs.rename(i, j), costs.remove(i) + costs.insert(j)));
      } else {
        table.fill(i, j);
      }
    }
  }
}

}  // namespace

Side::Side(const LabelledTree& tree, const double* by_node, const Children& children, bool mirrored)
    : Postorder(children, mirrored), labels(size()), costs(size(), 1) {
  for (size_t at = 0; at < size(); ++at) {
    labels[at] = tree.label(nodes[at]);
    if (by_node) costs[at] = by_node[nodes[at]];
  }
}

CostedTree::CostedTree(const LabelledTree& tree, const double* costs, const Children& children)
    : sides{{tree, costs, children, false}, {tree, costs, children, true}}, cheapest{0} {
  cheapest.insert(cheapest.end(), sides[0].costs.begin(), sides[0].costs.end());
  if (!std::is_sorted(cheapest.begin(), cheapest.end()))
    std::sort(cheapest.begin(), cheapest.end());
  std::partial_sum(cheapest.begin(), cheapest.end(), cheapest.begin());
}

BandSearch::BandSearch(const CostedTree& a, const CostedTree& b, Bounds bounds, double most_pairs)
    : a_(&a), b_(&b), bounds_(bounds), most_pairs_(most_pairs) {
  // The direction sets the order of the sums, so the band must not change it.
  const auto all_cells = [&](int side) {
    return a.sides[side].keyroot_nodes * b.sides[side].keyroot_nodes;
  };
  const int side = all_cells(1) < all_cells(0) ? 1 : 0;
  rows_ = &a.sides[side];
  columns_ = &b.sides[side];
  choose_band(-1, std::max<int64_t>(spare_for(bounds.least, false), 0));
}

Band BandSearch::band(int64_t spare) const {
  const int64_t surplus = int64_t(rows_->size()) - int64_t(columns_->size());
  return {std::max<int64_t>(surplus, 0) + spare, std::max<int64_t>(-surplus, 0) + spare};
}

double BandSearch::least_cost(int64_t spare) const {
  return a_->cheapest[band(spare).deletions] + b_->cheapest[band(spare).insertions];
}

double BandSearch::pairs(int64_t spare) const {
  return double(rows_->size()) * double(std::min<int64_t>(band(spare).width(), columns_->size()));
}

// A node lies in as many tables as it has keyroots above it, but the band reaches only so many.
double BandSearch::cells(int64_t spare) const {
  const auto tables = [&](const Side* side) {
    return std::min(side->keyroot_nodes / double(side->size()),
                    1 + double(band(spare).width()) / kWidthPerTable);
  };
  return pairs(spare) * tables(rows_) * tables(columns_);
}

bool BandSearch::fits(int64_t spare) const {
  return cells(spare) <= kMaxCells && pairs(spare) <= most_pairs_ &&
         kBytesPerPair * pairs(spare) <= kMaxBytesOfAPair;
}

bool BandSearch::may_try(int64_t spare) const {
  return fits(spare) && cells(spare) <= kMaxCellsOfATry && pairs(spare) <= kMaxPairsOfATry;
}

// The narrowest band with every mapping that costs less than `cost`, or as much. It is -1 if there
// is no such mapping.
int64_t BandSearch::spare_for(double cost, bool needs_ties) const {
  int64_t low = -1;
  auto high = int64_t(std::min(rows_->size(), columns_->size()));
  while (low < high) {
    const int64_t middle = low + (high - low) / 2;
    const double outside = least_cost(middle + 1);
    if (needs_ties ? outside > cost * kRoundingOfSums : outside >= cost * kRoundingOfSums) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

void BandSearch::choose_band(int64_t solved, int64_t to_try) {
  enough_ = spare_for(std::min(bounds_.cutoff, bounds_.most), true);
  if (solved >= 0) enough_ = std::min(enough_, spare_for(found_, false));
  spare_ = enough_;
  if (enough_ <= solved) {
    spare_ = -1;
  } else if (to_try < enough_ &&
             (!fits(enough_) ||
              (may_try(to_try) && cells(to_try) <= kShareForATry * cells(enough_)))) {
    spare_ = to_try;
  }
}

void BandSearch::check_limits() const {
  if (is_done() || is_within_limits()) return;
  char message[400];
  std::snprintf(message, sizeof message,
                "with these costs, these trees (%zu and %zu nodes) are not similar enough for a "
                "narrow band, and their edit distance needs %.1e steps, %.1f GB and %.1e rename "
                "costs, past the limits of %.0e steps, %.0f GB or %.0e calls of a function; use a "
                "cutoff, fewer nodes, or unit costs",
                rows_->size(), columns_->size(), cells(enough_),
                kBytesPerPair * pairs(enough_) / kGigabyte, pairs(enough_), kMaxCells,
                kMaxBytesOfAPair / kGigabyte, double(AskedRenames::kMostPairs));
  throw std::length_error(message);
}

// Two nodes split their trees alike: into what lies before them, below, above and after. Each
// difference in size takes deletions or insertions.
void BandSearch::want_renames(AskedRenames& renames, Stop& stop) const {
  const Side& a = *rows_;
  const Side& b = *columns_;
  const Band whole = band(spare_);
  for (int64_t x = 0; x < int64_t(a.size()) && !renames.wants_all(); ++x) {
    stop.check_every(kRowsPerPoll, x);
    const int64_t last = std::min(x + whole.insertions, int64_t(b.size()) - 1);
    for (int64_t y = std::max<int64_t>(x - whole.deletions, 0); y <= last; ++y) {
      const int64_t before = int64_t{a.first[x]} - b.first[y];
      const int64_t above = int64_t{a.depth[x]} - b.depth[y];
      const Band left = whole.after(before).after(x - y - before).after(above);
      if (left.deletions >= 0 && left.insertions >= 0) renames.want(a.labels[x], b.labels[y]);
    }
  }
}

void BandSearch::step(Renames& renames, Stop& stop, Mapping* mapping) {
  const Band solved = band(spare_);
  BandCosts costs(*rows_, *columns_, solved, renames);
  ForestTable<BandCosts> table(*rows_, *columns_, solved, costs, stop);
  fill_tables(*rows_, *columns_, solved, costs, table, stop);
  found_ = costs.subtrees(uint32_t(rows_->size() - 1), uint32_t(columns_->size() - 1));
  choose_band(spare_, spare_ + (kGrowth - 1) * solved.width() / 2);
  if (mapping && is_done() && found_ < kInfiniteCost) *mapping = table.mapping();
}

}  // namespace sl
