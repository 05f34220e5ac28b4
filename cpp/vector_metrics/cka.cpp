#include <memory>
#include <numeric>

#include "vector_metrics/rows.h"
#include "vector_metrics/vector_metrics.h"

namespace sl {
namespace {

constexpr size_t kLongestTile = 20 * simd::kDotRows;
constexpr size_t kCentreSample = 15;
// Sums in float32 are kept this short, and are then added in float64.
constexpr size_t kEntriesPerSum = 2048;
constexpr size_t kTokensPerPoll = 256;
// Relative to a layer's total variance, a Gram matrix this small is rounding error.
constexpr double kNegligible = 1e-13;

// Products in float32 take half the time. An entry's error is about 2^-24 of the product of its two
// rows' lengths, and errors average out over the entries. That keeps CKA within 1e-6 if the entries
// are many, and not far smaller than those products.
constexpr size_t kFewestTokensForFloat32 = 512;
constexpr double kMostCancellation = 128;

// A layer, less a median row. A median ignores one huge token, and centres a constant layer
// exactly.
class CentredLayer {
 public:
  void prepare(const States& states, size_t layer, const TokenList& tokens, Stop& stop) {
    layer_ = layer;
    RowReader reader(states);
    double largest = 0;
    for (uint32_t token : tokens) {
      reader.visit(layer, token, [&](const auto* row) {
        largest = std::max(largest, largest_magnitude(row, states.width));
      });
    }
    const bool is_wide = states.dtype == Dtype::kFloat64;
    scale_ = is_wide ? scale_below_one<double>(largest) : scale_below_one<float>(largest);
    find_centre(reader, tokens, states.width);
    find_terms(reader, tokens, stop);
  }

  template <class T>
  void read(RowReader& reader, size_t token, T* __restrict out) const {
    reader.visit(layer_, token, [&](const auto* __restrict row) {
      if constexpr (sizeof(*row) == sizeof(float) && sizeof(T) == sizeof(float)) {
        const auto scale = float(scale_);
        const float* centre = narrow_centre_.data();
        for (size_t k = 0, end = centre_.size(); k < end; ++k) out[k] = row[k] * scale - centre[k];
      } else {
        const double scale = scale_;
        const double* centre = centre_.data();
        for (size_t k = 0, end = centre_.size(); k < end; ++k)
          out[k] = T(row[k] * scale - centre[k]);
      }
    });
  }

  // U-centring takes the terms of both tokens from their product.
  std::vector<double> terms;
  // The sum of the rows' squared lengths, and that of the products of any two different ones.
  double variance = 0, square_products = 0;

 private:
  void find_centre(RowReader& reader, const TokenList& tokens, size_t width) {
    const size_t stride = tokens.size() / kCentreSample + 1;
    const size_t count = runs_of(tokens.size(), stride);
    std::vector<double> sample(count * width);
    for (size_t at = 0; at < count; ++at) {
      reader.visit(layer_, tokens[at * stride], [&](const auto* row) {
        for (size_t k = 0; k < width; ++k) sample[at * width + k] = row[k] * scale_;
      });
    }
    // A bubble sort of all columns at once, as far as the middle row. It has no branches.
    for (size_t end = count - 1; end >= count / 2; --end) {
      for (size_t at = 0; at < end * width; ++at) {
        const double upper = sample[at];
        const double lower = sample[at + width];
        sample[at] = std::min(upper, lower);
        sample[at + width] = std::max(upper, lower);
      }
    }
    const double* middle = sample.data() + count / 2 * width;
    centre_.assign(middle, middle + width);
    narrow_centre_.assign(middle, middle + width);
  }

  void find_terms(RowReader& reader, const TokenList& tokens, Stop& stop) {
    const size_t n = tokens.size();
    std::vector<double> row(round_up(centre_.size(), simd::kDotStep));
    std::vector<double> total(row.size());
    for (size_t at = 0; at < n; ++at) {
      stop.check_every(kTokensPerPoll, at);
      read(reader, tokens[at], row.data());
      for (size_t k = 0; k < row.size(); ++k) total[k] += row[k];
    }
    for (size_t at = 0; at < n; ++at) {
      stop.check_every(kTokensPerPoll, at);
      read(reader, tokens[at], row.data());
      const double square = sum_of(row.size(), [&](size_t k) { return row[k] * row[k]; });
      square_products += 2 * square * variance;
      variance += square;
      terms.push_back(sum_of(row.size(), [&](size_t k) { return row[k] * (total[k] - row[k]); }));
    }
    const double shared = std::accumulate(terms.begin(), terms.end(), 0.0) / (2.0 * (n - 1));
    for (double& term : terms) term = (term - shared) / double(n - 2);
  }

  size_t layer_ = 0;
  double scale_ = 1;
  std::vector<double> centre_;
  std::vector<float> narrow_centre_;
};

using CentredLayers = std::vector<CentredLayer>;

// One thread's tiles of the layers' U-centred Gram matrices, below their diagonal.
template <class T>
class GramTiles {
 public:
  GramTiles(const States& states, const TokenList& tokens, const CentredLayers& layers, size_t side)
      : tokens_(tokens),
        layers_(layers),
        side_(side),
        reader_(states),
        down_(side, states.width),
        across_(side, states.width),
        grams_(layers.size(), side * side),
        dots_(grams_.count() * grams_.count()) {}

  // Adds the tiles' inner products to the lower triangle of sums [layers, layers].
  void add(size_t top, size_t left, double* sums, Stop& stop) {
    for (size_t layer = 0; layer < layers_.size(); ++layer) {
      stop.check();
      fill(layers_[layer], top, left, grams_[layer]);
    }
    for (size_t first = 0; first < grams_.width(); first += kEntriesPerSum) {
      std::fill(dots_.begin(), dots_.end(), T{0});
      add_dots<T>()(grams_.from_column(first), grams_.from_column(first),
                    std::min(kEntriesPerSum, grams_.width() - first), dots_.data(), grams_.count());
      for (size_t i = 0; i < layers_.size(); ++i) {
        for (size_t j = 0; j <= i; ++j)
          sums[i * layers_.size() + j] += dots_[i * grams_.count() + j];
      }
    }
  }

 private:
  size_t tokens_from(size_t first) const { return std::min(side_, tokens_.size() - first); }

  simd::DotRows<T> read(const CentredLayer& layer, size_t first, PaddedRows<T>& rows) {
    const size_t count = tokens_from(first);
    for (size_t at = 0; at < count; ++at) layer.read(reader_, tokens_[first + at], rows[at]);
    simd::DotRows<T> found = rows.from_column(0);
    found.count = round_up(count, simd::kDotRows);
    std::fill(rows[count], rows[found.count], T{0});
    return found;
  }

  void fill(const CentredLayer& layer, size_t top, size_t left, T* gram) {
    const simd::DotRows<T> down = read(layer, top, down_);
    const simd::DotRows<T> across = top == left ? down : read(layer, left, across_);
    const size_t height = tokens_from(top);
    const double* terms = layer.terms.data();
    for (size_t i = 0; i < height; ++i) {
      const size_t columns = top == left ? i : side_;
      for (size_t j = 0; j < columns; ++j)
        gram[i * side_ + j] = T(-terms[top + i] - terms[left + j]);
    }
    std::fill(gram + height * side_, gram + side_ * side_, T{0});
    add_dots<T>()(down, across, down_.width(), gram, side_);
    for (size_t i = 0; top == left && i < height; ++i) {
      std::fill(gram + i * side_ + i, gram + (i + 1) * side_, T{0});
    }
  }

  const TokenList& tokens_;
  const CentredLayers& layers_;
  const size_t side_;
  RowReader reader_;
  PaddedRows<T> down_, across_, grams_;
  std::vector<T> dots_;
};

// The lower triangle of [layers, layers], up to a factor that is the same for all.
template <class T>
std::vector<double> hsic(const States& states, const TokenList& tokens, const CentredLayers& layers,
                         int threads, Stop& stop) {
  const size_t n = tokens.size();
  const size_t side = round_up(runs_of(n, runs_of(n, kLongestTile)), simd::kDotRows);
  const size_t tiles = runs_of(n, side);
  std::vector<std::unique_ptr<GramTiles<T>>> workers(threads);
  const auto add = [&](size_t task, int worker, double* sums) {
    size_t row = 0;
    for (; task > row; ++row) task -= row + 1;
    if (!workers[worker])
      workers[worker] = std::make_unique<GramTiles<T>>(states, tokens, layers, side);
    workers[worker]->add(row * side, task * side, sums, stop);
  };
  std::vector<double> sums =
      sum_tasks(tiles * (tiles + 1) / 2, layers.size() * layers.size(), threads, stop, add);
  for (double& sum : sums) sum *= 2;  // for the entries above the diagonal
  return sums;
}

bool float32_was_enough(const std::vector<double>& hsic, const CentredLayers& layers) {
  // Below this, squares of the entries are near the end of float32's range.
  constexpr double kLeastHsic = 1e-20;
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    const double own = hsic[layer * layers.size() + layer];
    if (layers[layer].square_products > kMostCancellation * kMostCancellation * own) return false;
    if (own < kLeastHsic && layers[layer].variance > 0) return false;
  }
  return true;
}

}  // namespace

void linear_cka(const States& states, const TokenList& tokens, double* out, int threads,
                Stop& stop) {
  const size_t count = states.layers;
  const double entries = double(count * tokens.size() * states.width);
  threads = useful_threads(
      threads, entries * (kNanosecondsPerEntryPass + kNanosecondsPerFloatProduct * tokens.size()));
  CentredLayers layers(count);
  parallel_for(count, threads, stop,
               [&](size_t layer, int) { layers[layer].prepare(states, layer, tokens, stop); });

  std::vector<double> sums;
  if (tokens.size() >= kFewestTokensForFloat32)
    sums = hsic<float>(states, tokens, layers, threads, stop);
  if (sums.empty() || !float32_was_enough(sums, layers)) {
    sums = hsic<double>(states, tokens, layers, threads, stop);
  }

  std::vector<double> sizes;  // 0 for a layer without variance
  for (size_t i = 0; i < count; ++i) {
    const double size = std::sqrt(sums[i * count + i]);
    sizes.push_back(size > kNegligible * layers[i].variance ? size : 0);
    for (size_t j = 0; j <= i; ++j) {
      double cka = sizes[i] == sizes[j] ? 1 : 0;
      if (sizes[i] > 0 && sizes[j] > 0) cka = sums[i * count + j] / sizes[i] / sizes[j];
      out[i * count + j] = cka;
      out[j * count + i] = cka;
    }
  }
}

}  // namespace sl
