#include "tree_edit/corridor.h"

#include <algorithm>

#include "simd/dispatch.h"
#include "support/buffer.h"

namespace sl {
namespace {

using simd::kGainsPitch;
using simd::kSegments;

constexpr size_t kCellsPerPoll = 1 << 24;
// Labels that share a code count as equal, which can only loosen the bound.
constexpr uint32_t kLabelCodes = 0x3FFF;
constexpr uint16_t kPaddingDown = 4 * kLabelCodes;
constexpr uint16_t kPaddingAcross = 4 * kLabelCodes + 1;

size_t string_length(const IndexedTree& tree) { return 2 * tree.size() - tree.leaves; }

// Whether a leaf might have to pair with one of this tree's inner nodes. It need not if that node's
// last leaf has the same label, as where there is only one.
bool has_label_apart_from_leaf(const IndexedTree& tree) {
  int32_t of_last_leaf = 0;
  for (const IndexedTree::Row& row : tree.rows) {
    if (row.children == 0) of_last_leaf = row.label;
    if (row.label != of_last_leaf) return true;
  }
  return false;
}

class Planes {
 public:
  // Symbols count as equal only if their kinds agree in the bits of `kind_mask`.
  Planes(size_t size, uint16_t padding, uint8_t kind_mask) : size_(size), kind_mask_(kind_mask) {
    uint8_t* bytes = bytes_.reserve(3 * size);
    std::fill_n(bytes, size, 0);
    std::fill_n(bytes + size, size, uint8_t(padding));
    std::fill_n(bytes + 2 * size, size, uint8_t(padding >> 8));
  }

  void put(size_t at, uint8_t kind, int32_t label) {
    const uint32_t code = 4 * (uint32_t(label) % kLabelCodes) + (kind & kind_mask_);
    uint8_t* bytes = bytes_.data() + at;
    bytes[0] = kind;
    bytes[size_] = uint8_t(code);
    bytes[2 * size_] = uint8_t(code >> 8);
  }

  simd::Symbols from(size_t at) const {
    const uint8_t* bytes = bytes_.data() + at;
    return {bytes, bytes + size_, bytes + 2 * size_};
  }

 private:
  size_t size_;
  uint8_t kind_mask_;
  Buffer<uint8_t> bytes_;
};

// Calls put(place, kind, label) for each symbol. Returns how many nodes end before each place.
template <class Put>
std::vector<uint32_t> write_string(const IndexedTree& tree, Put put) {
  size_t place = string_length(tree);
  std::vector<uint32_t> ended(place + 1, uint32_t(tree.size()));
  std::vector<const IndexedTree::Row*> open;
  for (auto at = uint32_t(tree.size()); at-- > 0;) {
    const IndexedTree::Row* row = &tree.rows[at];
    put(--place, row->children > 0 ? simd::kClosing : simd::kLeaf, row->label);
    ended[place] = at;
    if (row->children > 0) {
      open.push_back(row);
      continue;
    }
    while (!row->keyroot) {  // a first child follows its parent's opening bracket
      row = open.back();
      open.pop_back();
      put(--place, simd::kOpening, row->label);
      ended[place] = at;
    }
  }
  return ended;
}

}  // namespace

double BracketBound::cells(const IndexedTree& rows, const IndexedTree& columns) {
  return 2 * double(round_up(string_length(rows), kSegments)) *
         double(string_length(columns) + kSegments);
}

BracketBound::BracketBound(const IndexedTree& rows, const IndexedTree& columns, Stop& stop)
    : segment_length_(runs_of(string_length(rows), kSegments)),
      steps_(int32_t(string_length(columns) + kSegments - 1)) {
  const size_t height = segment_length_ * kSegments;
  const bool leaves_meet_brackets =
      has_label_apart_from_leaf(rows) || has_label_apart_from_leaf(columns);
  const uint8_t kind_mask = simd::kOpening | (leaves_meet_brackets ? 0 : simd::kClosing);
  Planes down(height, kPaddingDown, kind_mask);
  rows_before_ = write_string(rows, [&](size_t place, uint8_t kind, int32_t label) {
    const auto segment = uint32_t(place) / uint32_t(segment_length_);
    down.put((place - segment * segment_length_) * kSegments + segment, kind, label);
  });
  rows_before_.resize(height + 1, uint32_t(rows.size()));
  const auto steps = size_t(steps_);
  Planes across(steps + kSegments, kPaddingAcross, kind_mask);
  columns_before_ = write_string(columns, [&](size_t place, uint8_t kind, int32_t label) {
    across.put(steps - place, kind, label);
  });

  Buffer<uint8_t> rises;
  const size_t steps_per_poll = 1 + kCellsPerPoll / height;
  for (const ptrdiff_t direction : {1, -1}) {
    // Two rows of zeros lie before the first step, and two after the last.
    std::vector<uint8_t>& gains = direction > 0 ? forward_ : backward_;
    gains.resize((steps + 4) * kGainsPitch);
    std::fill_n(rises.reserve(height), height, 0);
    const simd::Alignment alignment{down.from(0), across.from(steps), segment_length_, rises.data(),
                                    gains.data() + 2 * kGainsPitch};
    for (size_t done = 0; done < steps; done += steps_per_poll) {
      stop.check();
      const auto first = ptrdiff_t(direction > 0 ? done : steps - 1 - done);
      simd::kernels().align(alignment, first, std::min(steps_per_poll, steps - done), direction);
    }
  }
  // The rises that are left are those of the suffixes against all columns.
  for (size_t segment = kSegments; segment-- > 0;) {
    suffix_scores_[segment] = int32_t(half_points_);
    for (size_t at = segment; at < height; at += kSegments) half_points_ += rises.data()[at];
  }
}

Corridor BracketBound::corridor(int64_t score) const {
  // Where a segment ends, the next one starts, and that meets each column one step later.
  const simd::Crossings crossings = simd::kernels().find_crossings(
      suffix_scores_, forward_.data() + 2 * kGainsPitch, backward_.data() + 3 * kGainsPitch + 1,
      steps_, int32_t(2 * std::max<int64_t>(score, 0)));
  const auto columns_after = [&](int32_t step, size_t segment) {
    const int32_t length = int32_t(columns_before_.size()) - 1;
    return columns_before_[std::clamp(step + 1 - int32_t(segment), 0, length)];
  };
  const auto rows_after = [&](size_t segment) {
    return rows_before_[(segment + 1) * segment_length_];
  };

  Corridor corridor;
  size_t next = 0;  // the segment in which the next row ends
  for (size_t segment = 0; segment < kSegments; ++segment) {
    const uint32_t end_row = rows_after(segment);
    if (end_row == rows_before_[segment * segment_length_]) continue;
    while (next + 1 < kSegments && rows_after(next) <= end_row) ++next;
    // A row serves until the next one ends, and reads one column more on each side.
    const uint32_t left =
        segment == 0 ? 0 : columns_after(crossings.first[segment - 1], segment - 1);
    const uint32_t right = columns_after(crossings.last[next], next);
    corridor.push_back(
        {end_row, std::max(left, 1u) - 1, std::min(right + 1, columns_before_.back())});
  }
  return corridor;
}

}  // namespace sl
