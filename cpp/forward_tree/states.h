// Views of token states, and what the kernels must know of a layer before comparing its rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "simd/dispatch.h"
#include "support/buffer.h"
#include "support/parallel.h"

namespace sl {

enum class Dtype { kFloat16, kBFloat16, kFloat32, kFloat64 };

// [layers, tokens, width]. The last axis is contiguous; strides are in bytes.
struct States {
  const char* data;
  Dtype dtype;
  size_t layers, tokens, width;
  ptrdiff_t layer_stride, token_stride;
};

using Widen = void (*)(const uint16_t* from, size_t count, float* to);

// Null for the types that are read in place.
Widen widening_of(Dtype dtype);

struct NonFiniteState {
  size_t layer, token;
};

// One layer's first tokens as rows of T: double for float64 states, otherwise float.
template <class T>
class Layer {
 public:
  explicit Layer(const simd::Kernels& kernels);

  // Throws NonFiniteState for the first token that is.
  void read(const States& states, size_t layer, size_t tokens, int threads, Stop& stop);

  // The same, but scales each row to length 1. Only for T = double, and states of any type.
  // Throws NonFiniteState, and std::invalid_argument for a row of zeros.
  void read_directions(const States& states, size_t layer, size_t tokens, int threads, Stop& stop);

  const T* row(size_t token) const {
    return reinterpret_cast<const T*>(data_ + ptrdiff_t(token) * stride_);
  }
  size_t tokens() const { return summaries_.size(); }
  size_t width() const { return width_; }
  uint32_t hash(size_t token) const { return summaries_[token].hash; }

  // The power of two that brings the largest magnitude just below 2^exponent, as far as T allows.
  T scale_to(int exponent) const;

  // The value that decides. For float64 rows it is in rescaled units; see distance_from.
  double squared_distance(size_t a, size_t b) const {
    return ops.squared_distance(row(a), row(b), width_, exact_scale_);
  }
  double distance_from(double squared) const;
  double exact_scale() const { return exact_scale_; }

  const simd::RowOps<T>& ops;

 private:
  const char* data_ = nullptr;
  ptrdiff_t stride_ = 0;
  size_t width_ = 0;
  double largest_ = 0, exact_scale_ = 1;
  Buffer<float> widened_;
  Buffer<double> directions_;
  std::vector<simd::RowSummary> summaries_;
};

template <>
void Layer<double>::read_directions(const States&, size_t, size_t, int, Stop&);

// Roughly, for a pass that touches each entry once or twice.
constexpr double kNanosecondsPerEntryPass = 0.3;

// Calls body(begin, end) over runs of rows, for such a pass.
template <class Body>
void for_row_runs(size_t rows, size_t width, int threads, Stop& stop, Body&& body) {
  constexpr size_t kEntriesPerRun = size_t{1} << 16;
  const size_t run = 1 + kEntriesPerRun / width;
  threads = useful_threads(threads, kNanosecondsPerEntryPass * rows * width);
  parallel_for(runs_of(rows, run), threads, stop,
               [&](size_t index, int) { body(index * run, std::min(rows, (index + 1) * run)); });
}

}  // namespace sl
