#include "clustering/k_means.h"

#include <algorithm>
#include <limits>
#include <numeric>

namespace sl {
namespace {

constexpr int kMostIterations = 300;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Point = std::vector<double>;
using Points = std::vector<Point>;

struct Clusters {
  std::vector<int32_t> labels;
  double inertia = kInfinity;
};

double squared_distance(const Point& a, const Point& b) {
  double sum = 0;
  for (size_t axis = 0; axis < a.size(); ++axis) sum += (a[axis] - b[axis]) * (a[axis] - b[axis]);
  return sum;
}

// Each point's squared distance from its nearest centre, once `centre` is added.
std::vector<double> with_centre(std::vector<double> nearest, const Points& points,
                                const Point& centre) {
  for (size_t point = 0; point < points.size(); ++point) {
    nearest[point] = std::min(nearest[point], squared_distance(points[point], centre));
  }
  return nearest;
}

Points seeded_centres(const Points& points, size_t k, size_t candidates, const double* draw) {
  Points centres = {points[size_t(*draw++ * points.size())]};
  std::vector<double> nearest(points.size(), kInfinity);
  while (centres.size() < k) {
    nearest = with_centre(nearest, points, centres.back());
    std::vector<double> sums(points.size());
    std::partial_sum(nearest.begin(), nearest.end(), sums.begin());
    size_t best = 0;
    double least = kInfinity;
    for (size_t trial = 0; trial < candidates; ++trial) {
      const size_t candidate =
          std::lower_bound(sums.begin(), sums.end() - 1, *draw++ * sums.back()) - sums.begin();
      const std::vector<double> after = with_centre(nearest, points, points[candidate]);
      const double inertia = std::accumulate(after.begin(), after.end(), 0.0);
      if (inertia < least) {
        least = inertia;
        best = candidate;
      }
    }
    centres.push_back(points[best]);
  }
  return centres;
}

Clusters assigned(const Points& points, const Points& centres) {
  Clusters clusters{std::vector<int32_t>(points.size()), 0};
  for (size_t point = 0; point < points.size(); ++point) {
    double least = kInfinity;
    for (size_t centre = 0; centre < centres.size(); ++centre) {
      const double distance = squared_distance(points[point], centres[centre]);
      if (distance < least) {
        least = distance;
        clusters.labels[point] = int32_t(centre);
      }
    }
    clusters.inertia += least;
  }
  return clusters;
}

// A centre without points stays where it is.
void move_to_means(Points& centres, const Points& points, const std::vector<int32_t>& labels) {
  std::vector<size_t> sizes(centres.size());
  for (size_t point = 0; point < points.size(); ++point) {
    Point& mean = centres[labels[point]];
    const size_t size = ++sizes[labels[point]];
    if (size == 1) mean = points[point];
    for (size_t axis = 0; axis < mean.size(); ++axis) {
      mean[axis] += (points[point][axis] - mean[axis]) / size;
    }
  }
}

Clusters lloyd(const Points& points, Points centres, Stop& stop) {
  Clusters clusters = assigned(points, centres);
  for (int iteration = 0; iteration < kMostIterations; ++iteration) {
    stop.check();
    move_to_means(centres, points, clusters.labels);
    const std::vector<int32_t> before = clusters.labels;
    clusters = assigned(points, centres);
    if (clusters.labels == before) break;
  }
  return clusters;
}

}  // namespace

std::vector<int32_t> k_means(Embedding embedding, size_t k, size_t candidates,
                             Span<const double> draws, Stop& stop) {
  Points points;
  for (size_t point = 0; point < embedding.count; ++point) {
    const double* row = embedding.values + point * embedding.width;
    points.emplace_back(row, row + embedding.width);
  }
  const size_t draws_per_start = 1 + (k - 1) * candidates;
  Clusters best;
  for (size_t first = 0; first < draws.size; first += draws_per_start) {
    Clusters found = lloyd(points, seeded_centres(points, k, candidates, &draws[first]), stop);
    if (first == 0 || found.inertia < best.inertia) best = std::move(found);
  }
  return best.labels;
}

}  // namespace sl
