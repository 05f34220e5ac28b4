// One graph's scores, seen as a contiguous row of incoming edges for each node.
#pragma once

#include <algorithm>
#include <vector>

#include "arborescence/arborescence.h"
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
    ready_.assign(nodes / kStrip + 1, false);
  }

  bool rows_are_dependents() const { return head_stride_ == 1; }
  T score(int32_t head, int32_t dependent) const {
    return data_[head * head_stride_ + dependent * dependent_stride_];
  }
  const T* outgoing(int32_t head) const { return data_ + head * head_stride_; }

  // Transposes on first use, so nodes that are never contracted cost nothing.
  const T* of(int32_t dependent) {
    if (rows_are_dependents()) return data_ + dependent * dependent_stride_;
    if (!ready_[dependent / kStrip]) transpose(dependent / kStrip * kStrip);
    return transposed_.data() + dependent * pitch_;
  }

 private:
  static constexpr size_t kLine = kCacheLine / sizeof(T);
  static constexpr size_t kStrip = 64;  // columns transposed together
  typedef T Quad __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));

  static void transpose_4x4(const T* from, ptrdiff_t stride, T* to, size_t pitch) {
    Quad rows[4];
    for (ptrdiff_t r = 0; r < 4; ++r) rows[r] = *reinterpret_cast<const Quad*>(from + r * stride);
    for (size_t c = 0; c < 4; ++c) {
      *reinterpret_cast<Quad*>(to + c * pitch) =
          Quad{rows[0][c], rows[1][c], rows[2][c], rows[3][c]};
    }
  }

  void transpose(size_t first) {
    ready_[first / kStrip] = true;
    T* to = transposed_.reserve(nodes_ * pitch_) + first * pitch_;
    const size_t columns = std::min(kStrip, nodes_ - first);
    if (columns < 4) {
      for (size_t head = 0; head < nodes_; ++head) {
        for (size_t c = 0; c < columns; ++c) to[c * pitch_ + head] = outgoing(head)[first + c];
      }
      return;
    }
    // The last block of each axis overlaps the one before.
    for (size_t top = 0; top < nodes_; top += kLine) {
      for (size_t head = top + kLine; head < std::min(top + 2 * kLine, nodes_); ++head) {
        for (size_t c = 0; c < columns; c += kLine) __builtin_prefetch(outgoing(head) + first + c);
      }
      for (size_t next = 0; next < columns; next += 4) {
        const size_t c = std::min(next, columns - 4);
        for (size_t row = top; row < std::min(top + kLine, nodes_); row += 4) {
          const size_t head = std::min(row, nodes_ - 4);
          transpose_4x4(outgoing(head) + first + c, head_stride_, to + c * pitch_ + head, pitch_);
        }
      }
    }
  }

  const T* data_ = nullptr;
  ptrdiff_t head_stride_ = 0, dependent_stride_ = 0;
  size_t nodes_ = 0, pitch_ = 0;
  std::vector<bool> ready_;
  Buffer<T> transposed_;
};

}  // namespace sl
