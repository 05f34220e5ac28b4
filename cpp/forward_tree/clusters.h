// Finds large clusters of rows that are tight beside the distances between them.
//
// The filter's error is a share of a row's distance from the centre, so under one centre it could
// not tell such rows apart. The clusters decide only how long a search takes.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "forward_tree/states.h"
#include "support/span.h"

namespace sl {

using Tokens = Span<const int32_t>;

// Costs in int8 comparisons. int16 takes one more for each key, and quantising a row again.
constexpr size_t kCostOfExactDistance = 50;
constexpr size_t kCostOfCandidate = 150;  // which is also sorted
constexpr size_t kCostOfQuantising = 400;

class Clusters {
 public:
  static constexpr int32_t kNone = -1;

  template <class T>
  void find(const Layer<T>& layer, Tokens tokens, int threads, Stop& stop) {
    centres_.clear();
    if (tokens.size < 2 * simd::kPanel) return;
    std::vector<Sampled> sample = sample_of(layer, tokens, stop);
    const auto stands_apart = [](const Sampled& each) { return each.usual > kTight * each.near; };
    if (std::none_of(sample.begin(), sample.end(), stands_apart)) return;

    cluster_of_.assign(layer.tokens(), kNone);
    std::vector<double> distances(tokens.size);
    std::vector<char> was_tried(layer.tokens());
    for (const Sampled& centre : sample) {
      if (was_tried[centre.token] || !(centre.far > kTight * centre.near)) continue;
      for_row_runs(tokens.size, layer.width(), threads, stop, [&](size_t begin, size_t end) {
        for (size_t at = begin; at < end; ++at) {
          const bool is_taken = cluster_of_[tokens[at]] != kNone;
          distances[at] = is_taken ? kOutside : layer.squared_distance(tokens[at], centre.token);
        }
      });
      std::vector<int32_t> members;
      std::vector<double> inside;
      for (size_t at = 0; at < tokens.size; ++at) {
        if (distances[at] > kRadius * centre.near) continue;
        was_tried[tokens[at]] = true;
        members.push_back(tokens[at]);
        inside.push_back(std::sqrt(distances[at]));
      }
      const double error = kInt16Error * std::sqrt(double(layer.width()) * centre.far);
      if (!is_worth_a_centre(inside, error, tokens.size)) continue;
      for (const int32_t member : members) cluster_of_[member] = int32_t(centres_.size());
      centres_.push_back(centre.token);
    }
  }

  size_t size() const { return centres_.size(); }
  int32_t centre(size_t cluster) const { return centres_[cluster]; }
  int32_t of(int32_t token) const { return centres_.empty() ? kNone : cluster_of_[token]; }

 private:
  // Both are ratios of squared distances.
  static constexpr double kTight = 6 * 6;
  static constexpr double kRadius = 3 * 3;

  static constexpr double kOutside = std::numeric_limits<double>::infinity();
  // Twice what two rows are off in int16, for each unit of their length and of the root of the
  // width.
  static constexpr double kInt16Error = 4e-5;

  // A centre of its own has all rows quantised again. Without one, each member would have as many
  // candidates as the centre has: the members that the filter's `error` cannot tell from its
  // nearest.
  static bool is_worth_a_centre(std::vector<double>& distances, double error, size_t rows) {
    if (distances.size() < simd::kPanel) return false;
    std::sort(distances.begin(), distances.end());
    const auto crowd = std::upper_bound(distances.begin(), distances.end(), distances[1] + error) -
                       distances.begin();
    return size_t(crowd) * distances.size() * kCostOfCandidate > rows * kCostOfQuantising;
  }

  // A token's squared distances to the others of the sample: the second least, the upper quartile,
  // and the second greatest.
  struct Sampled {
    int32_t token;
    double near, usual, far;
  };

  // Large enough that a cluster worth having has about four tokens in it.
  template <class T>
  static std::vector<Sampled> sample_of(const Layer<T>& layer, Tokens tokens, Stop& stop) {
    std::vector<int32_t> drawn;
    std::sample(tokens.begin(), tokens.end(), std::back_inserter(drawn),
                size_t(3 * std::sqrt(tokens.size)), std::minstd_rand());
    const size_t count = drawn.size();
    std::vector<double> distances(count * count);
    for (size_t a = 0; a < count; ++a) {
      stop.check();
      for (size_t b = 0; b < a; ++b) {
        distances[a * count + b] = layer.squared_distance(drawn[a], drawn[b]);
        distances[b * count + a] = distances[a * count + b];
      }
    }
    std::vector<Sampled> sample;
    for (size_t a = 0; a < count; ++a) {
      stop.check();
      double* row = distances.data() + a * count;
      std::sort(row, row + count);
      sample.push_back({drawn[a], row[2], row[count * 3 / 4], row[count - 2]});
    }
    return sample;
  }

  std::vector<int32_t> centres_, cluster_of_;
};

}  // namespace sl
