// A tree laid out once for Zhang-Shasha, to serve as either side of any number of pairs.
//
// A *path* runs from a leaf up through first children; its top is a keyroot. A node is *kept* if
// it has a sibling. Only kept nodes need a row or column of the forest table, because an only
// child's subtree scores are dominated by its parent's, at the same look-back. A path at every
// second level, or fourth with wide vectors, is a *host*: the forests nested in its own share its
// columns.
//
//          g          postorder   a b c d e f g
//        /   \        paths       a-b-g, the outermost; c-e-f inside it; d inside that
//       b     f       keyroots    g, f and d
//       |     |       kept        b, c, d and f. The only children a and e are not, nor is the root
//       a     e       hosts       a-b-g, at level 0, whose forest has the columns b c d f.
//            / \                  The forest c d of c-e-f shares them. d, at level 2, has none
//           c   d     slots       b c d f a e g: the kept nodes, and then the others
#pragma once

#include <cstdint>
#include <tuple>
#include <vector>

#include "simd/dispatch.h"
#include "support/heads.h"

namespace sl {

// Both edit distances maximise a score: each pair of nodes saves a deletion and an insertion, less
// a rename if their labels differ.
constexpr uint32_t kScoreOfEqual = 2;
constexpr uint32_t kScoreOfRename = 1;

struct LabelledTree {
  Heads heads;            // one tree, at least one node
  const int32_t* labels;  // null: each node's index
  int32_t label(int32_t node) const { return labels ? labels[node] : node; }
};

struct IndexedTree {
  // As the row tree: one entry per node, in postorder.
  struct Row {
    int32_t label;
    uint32_t level;  // paths that enclose this node's own
    uint32_t children;
    bool kept, keyroot;
  };

  // As the column tree: whole paths, few enough that a row over their forests stays in cache.
  // Each node has a *slot* in its block: first the kept ones in postorder, then the others.
  struct Block {
    struct Run {
      uint32_t slot, kept, size;  // kept nodes that are consecutive in the whole tree too
    };
    struct Branching {
      uint32_t slot, cell;  // where the forest of its children ends, in the first lane
    };
    struct Link {
      uint32_t child, parent;
    };
    size_t size() const { return parents.size(); }

    std::vector<uint32_t> parents;    // slots; size() if in a later block
    std::vector<uint32_t> positions;  // in the whole tree's postorder
    std::vector<uint8_t> inner;       // 1 unless a leaf
    size_t kept_slots = 0;
    uint32_t first_position = UINT32_MAX, last_position = 0;
    std::vector<Run> runs;
    std::vector<Branching> branching;  // in postorder, as are the links
    std::vector<Link> only_children;
    std::vector<Link> earlier;            // children in earlier blocks, by index among kept nodes
    std::vector<simd::Columns> tiers;     // each has the forests of one level, in postorder
    std::vector<simd::EditColumn> nodes;  // by column
    size_t columns = 0;
  };

  struct Place {
    int32_t label;
    uint32_t block, position, slot;

    bool operator<(const Place& other) const {
      return std::tie(label, block, position) < std::tie(other.label, other.block, other.position);
    }
  };

  IndexedTree(const LabelledTree& tree, const Children& children, bool mirrored);

  // Lays out `blocks`. Separate, so that a pair can be refused on the counts alone.
  void build_blocks();

  size_t size() const { return rows.size(); }

  size_t cells_per_column() const { return ops.nesting * simd::kEditLanes; }

  const simd::EditOps& ops = simd::kernels().edit;  // for which the columns are laid out
  std::vector<Row> rows;
  std::vector<Block> blocks;
  std::vector<Place> places;          // of all nodes, sorted
  std::vector<uint32_t> kept_before;  // by postorder position
  size_t kept_count = 0, leaves = 0, levels = 0;
  double sweeps = 0;        // vector passes over the columns, as the row tree
  double columns = 0;       // in all blocks, as the column tree
  size_t widest_block = 0;  // at most

 private:
  struct Forest {
    uint32_t first, size;  // among the kept nodes
  };
  struct Path {
    uint32_t leaf, keyroot;  // postorder positions
    Forest forest;
    uint32_t host;  // the leaf of the path in whose columns this one's forest lies
  };
  struct Kept {
    uint32_t span;     // kept nodes in its subtree
    uint32_t forests;  // that hold it
  };

  size_t block_columns() const;
  void share_out_paths();
  void give_slots();
  void link_nodes();
  void lay_out_forests();

  std::vector<Path> paths_;  // in their keyroots' postorder
  std::vector<Kept> kept_;
  std::vector<uint32_t> parent_;  // by postorder position
};

}  // namespace sl
