#include "tree_edit/indexed_tree.h"

#include <algorithm>
#include <utility>

#include "support/buffer.h"

namespace sl {
namespace {

// Three rows of this many 16-bit cells are in use at a time, and should share the L2 cache.
constexpr size_t kBlockCells = 72'000;
// The stack of rows grows with the square of the levels, so deeply nested trees get short rows.
constexpr size_t kManyLevels = 64;
constexpr size_t kBlockCellsOfManyLevels = 4096;

}  // namespace

size_t IndexedTree::block_columns() const {
  return (levels < kManyLevels ? kBlockCells : kBlockCellsOfManyLevels) / cells_per_column();
}

IndexedTree::IndexedTree(const LabelledTree& tree, const Children& children, bool mirrored) {
  const std::vector<int32_t> order = children.postorder(mirrored);
  const size_t n = order.size();
  std::vector<uint32_t> position(n);
  for (size_t at = 0; at < n; ++at) position[order[at]] = uint32_t(at);

  std::vector<Path> open;
  for (auto* list : {&parent_, &kept_before}) list->reserve(n + 1);
  rows.reserve(n);
  kept_.reserve(n);
  paths_.reserve(n);
  kept_before.push_back(0);
  for (uint32_t at = 0; at < n; ++at) {
    const int32_t node = order[at];
    const bool root = node == children.root;
    const auto siblings = children.of(tree.heads[node]);
    const auto degree = uint32_t(children.of(node).size);
    const bool kept = !root && siblings.size > 1;
    const bool keyroot = root || node != siblings[mirrored ? siblings.size - 1 : 0];
    if (degree == 0) {
      const bool hosts = (open.size() & (ops.nesting - 1)) == 0;
      open.push_back({at, at, {kept_before[at], 0}, hosts ? at : open.back().host});
    }
    Path& path = open.back();
    path.keyroot = at;
    const uint32_t below = kept_before[at] - path.forest.first;
    if (degree > 1) path.forest.size = below;
    if (kept) {
      const size_t lanes = keyroot ? open.size() - 1 : open.size();
      kept_.push_back({below + 1, uint32_t(lanes)});
      sweeps += double(runs_of(lanes, simd::kEditLanes));
    }
    rows.push_back({tree.label(node), uint32_t(open.size() - 1), degree, kept, keyroot});
    parent_.push_back(root ? uint32_t(n) : position[tree.heads[node]]);
    kept_before.push_back(uint32_t(kept_.size()));
    levels = std::max(levels, open.size());
    if (keyroot) {
      if (path.host == path.leaf) columns += path.forest.size;
      paths_.push_back(path);
      open.pop_back();
    }
  }
  kept_count = kept_.size();
  leaves = paths_.size();
  widest_block = std::max(kept_count + 1, std::min(block_columns(), 2 * size_t(columns)));
}

void IndexedTree::build_blocks() {
  if (!blocks.empty()) return;
  places.resize(size());  // in postorder, until the end of this function
  share_out_paths();
  give_slots();
  link_nodes();
  lay_out_forests();
  std::sort(places.begin(), places.end());
}

// A node's block is never before its children's, and a forest's is that of its host.
void IndexedTree::share_out_paths() {
  blocks.emplace_back();
  for (const Path& path : paths_) {
    if (path.forest.size > 0 && path.host == path.leaf) {
      const size_t width = path.forest.size + 1;
      const size_t taken = blocks.back().columns;
      if (taken > 0 && taken + width > block_columns()) blocks.emplace_back();
      blocks.back().columns += width;
    }
    places[path.leaf].block = uint32_t(blocks.size() - 1);
  }
  for (const Path& path : paths_) {
    const uint32_t block = places[path.forest.size > 0 ? path.host : path.leaf].block;
    for (uint32_t at = path.leaf; at <= path.keyroot; at = parent_[at]) {
      places[at] = {rows[at].label, block, at, 0};
    }
  }
}

void IndexedTree::give_slots() {
  for (const bool kept : {true, false}) {
    for (uint32_t at = 0; at < size(); ++at) {
      if (rows[at].kept != kept) continue;
      Block& block = blocks[places[at].block];
      places[at].slot = uint32_t(block.inner.size());
      block.positions.push_back(at);
      block.inner.push_back(rows[at].children > 0 ? 1 : 0);
      block.first_position = std::min(block.first_position, at);
      block.last_position = std::max(block.last_position, at);
      if (!kept) continue;
      ++block.kept_slots;
      std::vector<Block::Run>& runs = block.runs;
      if (runs.empty() || runs.back().kept + runs.back().size != kept_before[at]) {
        runs.push_back({places[at].slot, kept_before[at], 0});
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
      block.earlier.push_back({kept_before[at], parent.slot});
      continue;
    }
    block.parents[child.slot] = parent.slot;
    if (!rows[at].kept) block.only_children.push_back({child.slot, parent.slot});
  }
}

void IndexedTree::lay_out_forests() {
  const auto is_bare = [](const Path& path) { return path.forest.size == 0; };
  paths_.erase(std::remove_if(paths_.begin(), paths_.end(), is_bare), paths_.end());
  const auto is_outer = [&](const Path& x, const Path& y) {
    return rows[x.leaf].level < rows[y.leaf].level;
  };
  std::stable_sort(paths_.begin(), paths_.end(), is_outer);
  std::vector<uint32_t> last_level(blocks.size(), UINT32_MAX);
  for (Block& block : blocks) block.nodes.reserve(block.columns);
  // By a host's leaf: how far each of its kept nodes' columns lies from that node's index.
  std::vector<int64_t> shift(size());
  std::vector<uint32_t> end_cells(size());
  for (const Path& path : paths_) {
    Block& block = blocks[places[path.leaf].block];
    const Forest forest = path.forest;
    const uint32_t level = rows[path.leaf].level;
    const auto cell_of = [&](int64_t kept) {
      return uint32_t((kept + shift[path.host]) * cells_per_column());
    };
    if (path.host == path.leaf) {
      if (std::exchange(last_level[places[path.leaf].block], level) != level) {
        block.tiers.push_back({uint32_t(block.nodes.size()), 0});
      }
      block.nodes.push_back({forest.first, 0, 0});
      shift[path.host] = int64_t(block.nodes.size()) - forest.first;
      for (uint32_t kept = forest.first; kept < forest.first + forest.size; ++kept) {
        const auto nesting = std::min<uint32_t>(kept_[kept].forests - level, ops.nesting);
        block.nodes.push_back({kept, cell_of(int64_t{kept} - kept_[kept].span), nesting});
      }
      block.tiers.back().end = uint32_t(block.nodes.size());
    }
    const auto lane = uint32_t(level % ops.nesting * simd::kEditLanes);
    for (uint32_t at = path.leaf; at <= path.keyroot; at = parent_[at]) {
      if (rows[at].children < 2) continue;
      end_cells[at] = cell_of(int64_t{kept_before[at]} - 1) + lane;
    }
  }
  for (uint32_t at = 0; at < size(); ++at) {
    if (rows[at].children < 2) continue;
    blocks[places[at].block].branching.push_back({places[at].slot, end_cells[at]});
  }
}

}  // namespace sl
