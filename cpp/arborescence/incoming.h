// One graph's scores, seen as a contiguous row of incoming edges for each node.
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <vector>

#include "arborescence/arborescence.h"
#include "simd/dispatch.h"
#include "support/buffer.h"

namespace sl {

template <class T>
class Incoming {
 public:
  void reset(const Graphs<T>& graphs, size_t graph, size_t nodes) {
    data_ = graphs.data + ptrdiff_t(graph) * graphs.graph_stride;
    head_stride_ = graphs.head_stride;
    dependent_stride_ = graphs.dependent_stride;
    nodes_ = nodes;
    // An odd number of cache lines keeps a strip's rows in different cache sets.
    pitch_ = round_up(nodes, 2 * kLine) + kLine;
    is_copied_.assign(runs_of(nodes, kBlock), false);
    is_symmetric_.reset();
  }

  bool rows_are_dependents() const { return head_stride_ == 1; }
  T score(int32_t head, int32_t dependent) const {
    return data_[head * head_stride_ + dependent * dependent_stride_];
  }
  const T* outgoing(int32_t head) const { return data_ + head * head_stride_; }

  // Transposes on first use, so nodes that are never contracted cost nothing.
  const T* of(int32_t dependent) {
    if (rows_are_dependents()) return data_ + dependent * dependent_stride_;
    if (!is_symmetric_) is_symmetric_ = equals_its_transpose();
    if (*is_symmetric_) return outgoing(dependent);
    T* copy = copy_.reserve(nodes_ * pitch_);
    if (!is_copied_[dependent / kBlock]) {
      is_copied_[dependent / kBlock] = true;
      const size_t left = dependent / kBlock * kBlock;
      for (size_t top = 0; top < nodes_; top += kBlock) {
        transpose_block(top, left, copy + left * pitch_ + top, pitch_);
      }
    }
    return copy + dependent * pitch_;
  }

 private:
  static constexpr size_t kLine = kCacheLine / sizeof(T);
  static constexpr size_t kTile = simd::kTransposeTile;
  static constexpr size_t kBlock = 256;  // rows and columns that are transposed together
  static constexpr size_t kBlockPitch = kBlock + kLine;

  size_t extent_from(size_t first) const { return std::min(kBlock, nodes_ - first); }

  // Distances do, and their rows then serve as the columns. Other scores fail in the first block.
  bool equals_its_transpose() {
    if (nodes_ < 2 * kBlock) return false;  // copying so little is as quick
    T* mirror = mirror_.reserve(kBlock * kBlockPitch);
    for (size_t top = 0; top < nodes_; top += kBlock) {
      for (size_t left = top; left < nodes_; left += kBlock) {
        transpose_block(top, left, mirror, kBlockPitch);
        const size_t bytes = extent_from(top) * sizeof(T);
        for (size_t c = 0; c < extent_from(left); ++c) {
          if (c + kAhead < extent_from(left)) prefetch(outgoing(left + c + kAhead) + top, bytes);
          if (std::memcmp(mirror + c * kBlockPitch, outgoing(left + c) + top, bytes)) return false;
        }
      }
    }
    return true;
  }

  static constexpr size_t kAhead = 4;  // rows

  static void prefetch(const T* start, size_t bytes) {
    for (size_t at = 0; at < bytes / sizeof(T); at += kLine) __builtin_prefetch(start + at);
  }

  void transpose_block(size_t top, size_t left, T* to, size_t pitch) {
    const size_t rows = extent_from(top);
    const size_t columns = extent_from(left);
    if (std::min(rows, columns) < kTile) {
      for (size_t r = 0; r < rows; ++r) {
        for (size_t c = 0; c < columns; ++c) to[c * pitch + r] = outgoing(top + r)[left + c];
      }
      return;
    }
    // Rows that lie a power of two apart would push each other out of the cache.
    T* staged = staged_.reserve(kBlock * kBlockPitch);
    for (size_t r = 0; r < rows; ++r) {
      if (r + kAhead < rows) prefetch(outgoing(top + r + kAhead) + left, columns * sizeof(T));
      std::copy_n(outgoing(top + r) + left, columns, staged + r * kBlockPitch);
    }
    const auto& ops = simd::variant_for<T>(simd::kernels().scores32, simd::kernels().scores64);
    // The last tile of each axis overlaps the one before.
    for (size_t next_column = 0; next_column < columns; next_column += kTile) {
      const size_t c = std::min(next_column, columns - kTile);
      for (size_t next_row = 0; next_row < rows; next_row += kTile) {
        const size_t r = std::min(next_row, rows - kTile);
        ops.transpose(staged + r * kBlockPitch + c, kBlockPitch, to + c * pitch + r, pitch);
      }
    }
  }

  const T* data_ = nullptr;
  ptrdiff_t head_stride_ = 0, dependent_stride_ = 0;
  size_t nodes_ = 0, pitch_ = 0;
  std::optional<bool> is_symmetric_;
  std::vector<bool> is_copied_;  // by block of columns
  Buffer<T> copy_, staged_, mirror_;
};

}  // namespace sl
