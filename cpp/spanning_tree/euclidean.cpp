#include "spanning_tree/euclidean.h"

#include <numeric>

#include "forward_tree/quantised_rows.h"
#include "spanning_tree/filtered_tree.h"
#include "spanning_tree/kd_boruvka.h"

namespace sl {
namespace {

// A repeat's edges cost what its first copy's do, and lose every tie to those. So it is a leaf, and
// hangs from the lowest point that its first copy reaches at the cost of its core.
void hang_repeats(const Groups& groups, PointTree& tree) {
  if (groups.size() == tree.cores.size()) return;
  std::vector<int32_t> lowest(tree.cores.size());
  std::iota(lowest.begin(), lowest.end(), 0);
  for (const Edge& edge : tree.edges) {
    if (edge.cost == tree.cores[edge.high])
      lowest[edge.high] = std::min(lowest[edge.high], edge.low);
  }
  for (size_t group = 0; group < groups.size(); ++group) {
    const int32_t first = groups.first(group);
    for (const int32_t member : groups.members(group)) {
      if (member != first) tree.edges.emplace_back(tree.cores[first], lowest[first], member);
    }
  }
}

// Builds one layer's tree at a time.
template <class T>
class EuclideanBuilder {
 public:
  EuclideanBuilder(const simd::Kernels& kernels, Stop& stop, PointDistance distance)
      : stop_(stop), distance_(distance), layer_(kernels) {}

  void build(const States& states, size_t index, size_t tokens, int32_t* heads, double* distances,
             int threads) {
    if (!distance_.is_cosine) {
      layer_.read(states, index, tokens, threads, stop_);
    } else if constexpr (std::is_same_v<T, double>) {
      layer_.read_directions(states, index, tokens, threads, stop_);
    }
    groups_.build(layer_, stop_);
    const size_t k = distance_.min_samples;
    std::optional<PointTree> tree = kd_boruvka(layer_, groups_, k, threads, stop_);
    if (!tree) tree = filtered_tree(layer_, groups_, k, threads, stop_);
    hang_repeats(groups_, *tree);
    root_forest(tree->edges, tokens, heads, distances);
    const double scale = layer_.exact_scale();
    for (double& cost : Span<double>{distances, tokens}) {
      cost = distance_.is_cosine ? cost / scale / scale / 2 : layer_.distance_from(cost);
    }
  }

 private:
  Stop& stop_;
  const PointDistance distance_;
  Layer<T> layer_;
  Groups groups_;
};

}  // namespace

void euclidean_trees(const States& states, const int64_t* lengths, PointDistance distance,
                     int32_t* heads, double* distances, int threads, Stop& stop) {
  const auto build = states.dtype == Dtype::kFloat64 || distance.is_cosine
                         ? build_each_layer<EuclideanBuilder<double>, PointDistance>
                         : build_each_layer<EuclideanBuilder<float>, PointDistance>;
  build(states, lengths, heads, distances, threads, stop, distance);
}

}  // namespace sl
