#include "tree_edit/indexed_tree.h"

#include <algorithm>
#include <tuple>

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
  for (auto* list : {&span, &parent_, &kept_before_}) list->reserve(n + 1);
  rows.reserve(n);
  kept_before_.push_back(0);
  for (uint32_t at = 0; at < n; ++at) {
    const int32_t node = order[at];
    const bool root = node == children.root;
    const auto siblings = children.of(tree.heads[node]);
    const auto degree = uint32_t(children.of(node).size);
    const bool kept = !root && siblings.size > 1;
    const bool keyroot = root || node != siblings[mirrored ? siblings.size - 1 : 0];
    if (degree == 0) open.push_back({at, at, {kept_before_[at], 0}});
    Path& path = open.back();
    path.keyroot = at;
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
      paths_.push_back(path);
      open.pop_back();
    }
  }
  kept_count = span.size();
}

void IndexedTree::build_blocks() {
  if (!blocks.empty()) return;
  places.resize(size());  // in postorder, until the end of this function
  std::vector<Path*> starts;
  for (Path& path : paths_) {
    const size_t width = path.forest.size > 0 ? path.forest.size + 1 : 0;
    if (blocks.empty() || (width > 0 && blocks.back().columns + width > kBlockColumns)) {
      blocks.emplace_back();
      starts.push_back(&path);
    }
    blocks.back().columns += width;
    for (uint32_t at = path.leaf; at <= path.keyroot; at = parent_[at]) {
      places[at] = {rows[at].label, uint32_t(blocks.size() - 1), 0};
    }
  }
  starts.push_back(paths_.data() + paths_.size());
  give_slots();
  link_nodes();
  for (size_t b = 0; b < blocks.size(); ++b) lay_out_forests(blocks[b], starts[b], starts[b + 1]);
  std::sort(places.begin(), places.end(), [](const Place& x, const Place& y) {
    return std::tie(x.label, x.block) < std::tie(y.label, y.block);
  });
}

void IndexedTree::give_slots() {
  for (const bool kept : {true, false}) {
    for (uint32_t at = 0; at < size(); ++at) {
      if (rows[at].kept != kept) continue;
      Block& block = blocks[places[at].block];
      places[at].slot = uint32_t(block.inner.size());
      block.inner.push_back(rows[at].children > 0 ? 1 : 0);
      if (!kept) continue;
      std::vector<Block::Run>& runs = block.runs;
      if (runs.empty() || runs.back().kept + runs.back().size != kept_before_[at]) {
        runs.push_back({places[at].slot, kept_before_[at], 0});
      }
      ++runs.back().size;
    }
  }
}

void IndexedTree::link_nodes() {
  for (Block& block : blocks) block.parents.assign(block.inner.size(), block.inner.size());
  for (uint32_t at = 0; at + 1 < size(); ++at) {
    const Place& child = places[at];
    const Place& parent = places[parent_[at]];
    Block& block = blocks[parent.block];
    if (child.block != parent.block) {
      block.earlier.push_back({kept_before_[at], parent.slot});
      continue;
    }
    block.parents[child.slot] = parent.slot;
    if (!rows[at].kept) block.only_children.push_back({child.slot, parent.slot});
  }
}

void IndexedTree::lay_out_forests(Block& block, Path* begin, Path* end) {
  // In order of size, the exits of the loops over forests are easy to predict.
  std::sort(begin, end, [](const Path& x, const Path& y) { return x.forest.size < y.forest.size; });
  uint32_t column = 0;
  for (const Path* path = begin; path < end; ++path) {
    if (path->forest.size == 0) continue;
    block.forests.push_back(path->forest);
    for (uint32_t at = path->leaf; at <= path->keyroot; at = parent_[at]) {
      if (rows[at].children < 2) continue;
      block.branching.push_back({places[at].slot, column + kept_before_[at] - path->forest.first});
    }
    column += path->forest.size + 1;
  }
}

}  // namespace sl
