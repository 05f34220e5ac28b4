#include <deque>

#include "vector_metrics/rows.h"
#include "vector_metrics/vector_metrics.h"

namespace sl {
namespace {

constexpr size_t kTokensPerTask = 32;

// One thread's share of the cosines between the layers' states of each token.
class TokenCosines {
 public:
  explicit TokenCosines(const States& states)
      : states_(states),
        reader_(states),
        rows_(states.layers, states.width),
        dots_(rows_.count() * rows_.count()),
        inverse_lengths_(states.layers) {}

  // Adds to the lower triangle of sums [layers, layers].
  void add(size_t token, double* sums) {
    const size_t layers = states_.layers;
    for (size_t layer = 0; layer < layers; ++layer) {
      read_direction(reader_, layer, token, states_.width, rows_[layer]);
    }
    std::fill(dots_.begin(), dots_.end(), 0);
    add_dots<double>()(rows_.from_column(0), rows_.from_column(0), rows_.width(), dots_.data(),
                       rows_.count());
    for (size_t i = 0; i < layers; ++i) {
      const double* dots = dots_.data() + i * rows_.count();
      inverse_lengths_[i] = dots[i] > 0 ? 1 / std::sqrt(dots[i]) : 0;
      for (size_t j = 0; j <= i; ++j) {
        const bool are_zero = inverse_lengths_[i] == 0 && inverse_lengths_[j] == 0;
        sums[i * layers + j] += are_zero ? 1 : dots[j] * inverse_lengths_[i] * inverse_lengths_[j];
      }
    }
  }

 private:
  const States& states_;
  RowReader reader_;
  PaddedRows<double> rows_;
  std::vector<double> dots_, inverse_lengths_;
};

}  // namespace

void mean_cosines(const States& states, const TokenList& tokens, double* out, int threads,
                  Stop& stop) {
  const size_t layers = states.layers;
  const double entries = double(layers * tokens.size() * states.width);
  threads = useful_threads(
      threads, entries * (kNanosecondsPerEntryPass + kNanosecondsPerFloatProduct * layers));
  std::deque<TokenCosines> workers;
  for (int worker = 0; worker < threads; ++worker) workers.emplace_back(states);
  const auto add = [&](size_t task, int worker, double* sums) {
    const size_t end = std::min(tokens.size(), (task + 1) * kTokensPerTask);
    for (size_t at = task * kTokensPerTask; at < end; ++at) workers[worker].add(tokens[at], sums);
  };
  const std::vector<double> sums =
      sum_tasks(runs_of(tokens.size(), kTokensPerTask), layers * layers, threads, stop, add);
  for (size_t i = 0; i < layers; ++i) {
    for (size_t j = 0; j < layers; ++j) {
      out[i * layers + j] = sums[std::max(i, j) * layers + std::min(i, j)] / double(tokens.size());
    }
  }
}

void sum_directions(const States& states, const double* weights, double* out, int threads,
                    Stop& stop) {
  const size_t width = states.width;
  threads =
      useful_threads(threads, kNanosecondsPerEntryPass * states.layers * states.tokens * width);
  parallel_for(states.layers, threads, stop, [&](size_t layer, int) {
    RowReader reader(states);
    std::vector<double> row(round_up(width, simd::kDotStep));
    double* sum = out + layer * width;
    std::fill_n(sum, width, 0);
    for (size_t token = 0; token < states.tokens; ++token) {
      stop.check_every(kTokensPerTask, token);
      const double weight = weights[layer * states.tokens + token];
      if (weight == 0) continue;
      read_direction(reader, layer, token, width, row.data());
      const double square = sum_of(row.size(), [&](size_t k) { return row[k] * row[k]; });
      if (square == 0) continue;
      const double factor = weight / std::sqrt(square);
      for (size_t k = 0; k < width; ++k) sum[k] += factor * row[k];
    }
  });
}

}  // namespace sl
