// Tree edit distance and mapping with any costs, in time that follows the distance.
//
// It solves forest_table.h's tables inside ever wider bands. A mapping outside a band has more
// deletions and insertions than that allows, and so costs at least as much as so many of the
// cheapest ones. A result that costs no more is the distance. Any result also tells how wide a band
// is certain to do, so most pairs need two. The widest band is Zhang-Shasha's whole table.
//
// For a band of k, time is at most n k^3, and about n k on trees of a usual shape. Memory is
// 16 n k bytes. Costs may be infinite, and need not be symmetric or metric. They are only ever
// added, in float64, so a huge cost that is avoided changes nothing.
#pragma once

#include "tree_edit/forest_table.h"
#include "tree_edit/indexed_tree.h"
#include "tree_edit/renames.h"

namespace sl {

constexpr double kInfiniteCost = std::numeric_limits<double>::infinity();
constexpr double kNanosecondsPerBandCell = 2;

// A tree in both directions; a pair uses whichever needs fewer cells.
struct CostedTree {
  struct Side : Postorder {
    Side(const LabelledTree& tree, const double* by_node, const Children& children, bool mirrored);
    std::vector<int32_t> labels;
    std::vector<double> costs;
  };

  // `costs` are those of removing each node from a first tree, or inserting it in a second. Null
  // stands for 1.
  CostedTree(const LabelledTree& tree, const double* costs)
      : CostedTree(tree, costs, Children(tree.heads)) {}

  Side sides[2];
  std::vector<double> cheapest;  // the sum of the k lowest costs, for each k

 private:
  CostedTree(const LabelledTree& tree, const double* costs, const Children& children);
};

// One pair's way from band to band. The trees must outlive it.
class BandSearch {
 public:
  // The distance is known to lie from `least` to `most`, and matters only up to `cutoff`.
  struct Bounds {
    double cutoff = kInfiniteCost, least = 0, most = kInfiniteCost;
  };

  // No band may have more than `most_pairs` pairs of nodes.
  BandSearch(const CostedTree& a, const CostedTree& b, Bounds bounds,
             double most_pairs = kInfiniteCost);

  bool is_done() const { return spare_ < 0; }
  // Once it is done: the distance, or some value past the cutoff.
  double distance() const { return found_; }

  // These describe the next band. The last one is certain to be wide enough.
  bool is_last() const { return spare_ == enough_; }
  bool is_within_limits() const { return is_last() ? fits(spare_) : may_try(spare_); }
  double cells() const { return cells(spare_); }
  double bytes() const { return kBytesPerPair * pairs(spare_); }

  // Throws std::length_error unless the next band is within the limits.
  void check_limits() const;

  // Wants the cost of each pair of nodes that a mapping in the next band could keep.
  void want_renames(AskedRenames& renames, Stop& stop) const;

  // Solves the next band. If that gives a finite distance, it also fills `mapping`, if any.
  void step(Renames& renames, Stop& stop, Mapping* mapping = nullptr);

 private:
  static constexpr double kBytesPerPair = 2 * sizeof(double);

  // A band is named by its `spare` deletions and insertions, beyond those that the sizes force.
  Band band(int64_t spare) const;
  double least_cost(int64_t spare) const;
  double pairs(int64_t spare) const;
  double cells(int64_t spare) const;
  bool fits(int64_t spare) const;
  bool may_try(int64_t spare) const;
  int64_t spare_for(double cost, bool needs_ties) const;
  void choose_band(int64_t solved, int64_t to_try);

  const CostedTree *a_, *b_;
  const CostedTree::Side *rows_, *columns_;
  Bounds bounds_;
  double most_pairs_;
  double found_ = kInfiniteCost;
  int64_t spare_ = 0, enough_ = 0;
};

}  // namespace sl
