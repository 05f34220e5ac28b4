#include "tree_edit/indexed_tree.h"

#include <algorithm>

#include "support/buffer.h"

namespace sl {
namespace {

// Three rows of this many 16-byte columns are in use at a time, and should share the L1 cache.
constexpr size_t kBlockColumns = 640;

}  // namespace

IndexedTree::IndexedTree(const LabelledTree& tree, const Children& children, bool mirrored) {
  const std::vector<int32_t> order = children.postorder(mirrored);
  const size_t n = order.size();
  std::vector<uint32_t> position(n);
  for (size_t at = 0; at < n; ++at) position[order[at]] = uint32_t(at);

  std::vector<Path> open;
  kept_before_.push_back(0);
  for (uint32_t at = 0; at < n; ++at) {
    const int32_t node = order[at];
    const bool root = node == children.root;
    const auto siblings = children.of(tree.heads[node]);
    const auto degree = uint32_t(children.of(node).size);
    const bool kept = !root && siblings.size > 1;
    const bool keyroot = root || node != siblings[mirrored ? siblings.size - 1 : 0];
    if (degree == 0) open.push_back({{}, {kept_before_[at], 0}});
    Path& path = open.back();
    path.nodes.push_back(at);
    const uint32_t below = kept_before_[at] - path.forest.first;
    if (degree > 1) path.forest.size = below;
    if (kept) {
      span.push_back(below + 1);
      const size_t lanes = keyroot ? open.size() - 1 : open.size();
      sweeps += double(runs_of(lanes, simd::kEditLanes));
    }
    rows.push_back({tree.label(node), uint32_t(open.size() - 1), degree, kept, keyroot});
    parent_.push_back(root ? uint32_t(n) : position[tree.heads[node]]);
    kept_before_.push_back(uint32_t(span.size()));
    levels = std::max(levels, open.size());
    if (keyroot) {
      columns += path.forest.size;
      paths_.push_back(std::move(path));
      open.pop_back();
    }
  }
  kept_count = span.size();
}

void IndexedTree::build_blocks() {
  if (!blocks.empty()) return;
  constexpr uint32_t kNone = ~uint32_t{0};
  std::vector<uint32_t> block_of(size() + 1, kNone);
  std::vector<uint32_t> slot(size());
  std::vector<std::vector<const Path*>> members;
  for (const Path& path : paths_) {
    const size_t width = path.forest.size > 0 ? path.forest.size + 1 : 0;
    if (blocks.empty() || (width > 0 && blocks.back().columns + width > kBlockColumns)) {
      blocks.emplace_back();
      members.emplace_back();
    }
    Block& block = blocks.back();
    block.columns += width;
    if (width > 0) members.back().push_back(&path);
    for (uint32_t at : path.nodes) {
      block_of[at] = uint32_t(blocks.size() - 1);
      slot[at] = uint32_t(block.nodes.size());
      const uint32_t kept = rows[at].kept ? kept_before_[at] : uint32_t(kept_count);
      block.nodes.push_back({0, kept, 0});
      block.labels.push_back(rows[at].label);
      block.inner.push_back(rows[at].children > 0 ? 1 : 0);
    }
  }

  for (uint32_t at = 0; at < size(); ++at) {
    Block& block = blocks[block_of[at]];
    const uint32_t parent = parent_[at];
    const bool together = block_of[parent] == block_of[at];
    block.nodes[slot[at]].parent = together ? slot[parent] : uint32_t(block.nodes.size());
    if (!together && parent < size()) {
      blocks[block_of[parent]].earlier.push_back({kept_before_[at], slot[parent]});
    }
  }

  for (size_t b = 0; b < blocks.size(); ++b) {
    // In order of size, the exits of the loops over forests are easy to predict.
    std::stable_sort(members[b].begin(), members[b].end(),
                     [](const Path* x, const Path* y) { return x->forest.size < y->forest.size; });
    uint32_t column = 0;
    for (const Path* path : members[b]) {
      blocks[b].forests.push_back(path->forest);
      for (uint32_t at : path->nodes) {
        if (rows[at].children < 2) continue;
        blocks[b].nodes[slot[at]].column = column + kept_before_[at] - path->forest.first;
      }
      column += path->forest.size + 1;
    }
  }
}

}  // namespace sl
