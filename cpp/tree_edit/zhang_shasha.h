// Tree edit distance with unit costs (Zhang and Shasha 1989), children in index order.
//
// It maximises a score of 2 per pair of equal labels and 1 per rename, so that every border of
// the table is 0 and distance = n + m - score. The row tree is walked once, in postorder. All its
// keyroot forests that contain the current node advance together, one in each vector lane: they
// share the look-back and the subtree scores, so the inner loop needs no shuffle or gather. Where
// that pays, only the cells in the corridor of corridor.h are filled.
//
// Time: at most (sum of keyroot sizes of one tree) * (that of the other) cells, which is quartic on
// zigzag trees; `plan` counts them first. Memory: one n x m table of 16-bit subtree scores (32-bit
// when both trees pass 32,767 nodes), and a stack of rows.
#pragma once

#include <cstdint>
#include <mutex>

#include "support/buffer.h"
#include "support/stop.h"
#include "tree_edit/indexed_tree.h"
#include "tree_edit/window.h"

namespace sl {

// A tree indexed in both directions; a pair uses whichever needs fewer cells.
struct EditTree {
  explicit EditTree(const LabelledTree& tree) : EditTree(tree, Children(tree.heads)) {}
  IndexedTree sides[2];
  std::mutex finishing;  // held while a side's blocks are built

 private:
  EditTree(const LabelledTree& tree, const Children& children)
      : sides{{tree, children, false}, {tree, children, true}} {}
};

struct EditPlan {
  const IndexedTree *rows, *columns;
  double steps;  // each about a nanosecond or less
  double bytes;
};

// Picks the direction, and which tree gives the rows.
EditPlan cheapest_plan(const EditTree& a, const EditTree& b);

bool is_within_limits(const EditPlan& plan);

// Throws std::length_error for a plan past the limits on time or memory.
void check_limits(const EditPlan& plan);

// The cheapest plan, checked, with its column tree's index finished.
EditPlan plan(EditTree& a, EditTree& b);

// Memory that is reused between pairs.
struct EditScratch {
  Buffer<char> rows, table;
  std::vector<Window> windows;
};

// Whether finding a corridor takes only a small share of the whole table's time.
bool is_worth_a_corridor(const EditPlan& plan);

// The distance, or cutoff + 1 if it is larger.
int64_t zhang_shasha(const EditPlan& plan, bool in_corridor, int64_t cutoff, EditScratch& scratch,
                     Stop& stop);

// Fills `out` [row nodes, column nodes], both in postorder, with the score of each two subtrees.
// `Score` is uint16_t or uint32_t, and holds n + m.
template <class Score>
void subtree_scores(const EditPlan& plan, Score* out, Stop& stop);

}  // namespace sl
