#include "arborescence/projective.h"

#include <cmath>
#include <limits>

#include "arborescence/contraction.h"
#include "arborescence/incoming.h"
#include "simd/dispatch.h"

namespace sl {
namespace {

constexpr double kNoEdge = -std::numeric_limits<double>::infinity();
constexpr double kNanosecondsPerSplit = 0.1;
// Beside scores this large, all are scaled down, so that no sum of 2^13 of them overflows.
constexpr double kHugeScore = 0x1p1000;
constexpr double kScaleOfHugeScores = 0x1p-14;
constexpr int32_t kWidthsPerPoll = 16;

// A span has its head at one end. A half holds the head's descendants on that side. An arc holds an
// edge from the head to the other end, and what lies between the two.
enum Kind { kRightHalf, kLeftHalf, kRightArc, kLeftArc, kKinds };

struct Part {
  Kind kind;
  int32_t first, last;
};

template <class T>
class Eisner {
 public:
  Eisner(const Graphs<T>& graphs, Rooting rooting, Stop& stop)
      : graphs_(graphs), rooting_(rooting), stop_(stop), max_plus_(simd::kernels().max_plus) {}

  double solve(size_t graph, int32_t n, int32_t* heads) {
    std::fill_n(heads, graphs_.nodes, -1);
    if (n == 0) return 0;
    graph_ = graph;
    n_ = n;
    heads_ = heads;
    scores_.reset(graphs_, graph, n);
    check_scores();
    fill_tables();
    const int32_t root = rooting_.root;
    if (root < 0) {
      choose_roots(0, n);
    } else {
      if (rooting_.single && 0 < root && root < n - 1) throw no_tree();
      heads[root] = root;
      choose_roots(0, root);
      choose_roots(root + 1, n);
    }
    expand_parts();
    double total = 0;
    for (int32_t v = 0; v < n; ++v) {
      if (v != root) total += scores_.score(heads[v], v);
    }
    return total;
  }

 private:
  NoTree no_tree() {
    parts_.clear();
    return {graph_, "none with these roots is projective", false};
  }

  void check_scores() {
    double largest = 0;
    for (int32_t v = 0; v < n_; ++v) {
      if (v == rooting_.root) continue;
      stop_.check_every(kWidthsPerPoll, v);
      for (int32_t head = 0; head < n_; ++head) {
        const double value = scores_.score(head, v);
        if (value == kNoEdge || (head == v && rooting_.root >= 0)) continue;
        if (!(value < -kNoEdge)) throw invalid_score(graph_, head, v, value);
        largest = std::max(largest, std::abs(value));
      }
    }
    scale_ = largest > kHugeScore ? kScaleOfHugeScores : 1;
  }

  double score(int32_t head, int32_t v) const {
    return v == rooting_.root ? kNoEdge : scale_ * scores_.score(head, v);
  }

  double* spans(Kind kind, int32_t width) { return tables_.data() + (kind * n_ + width) * pitch_; }
  double best(Kind kind, int32_t first, int32_t last) { return spans(kind, last - first)[first]; }

  void fill_tables() {
    pitch_ = n_ + simd::kMaxPlusStep;
    tables_.assign(kKinds * n_ * pitch_, 0);
    for (int32_t width = 1; width < n_; ++width) {
      stop_.check_every(kWidthsPerPoll, width);
      const int32_t count = n_ - width;
      // As a split moves right, the part before it widens, and the part after it narrows and moves.
      const auto join = [&](const double* before, const double* after, double* out) {
        max_plus_({before, pitch_}, {after, 1 - pitch_}, width, count, out);
      };
      double* right = spans(kRightArc, width);
      double* left = spans(kLeftArc, width);
      join(spans(kRightHalf, 0), spans(kLeftHalf, width - 1) + 1, right);
      for (int32_t first = 0; first < count; ++first) {
        left[first] = right[first] + score(first + width, first);
        right[first] += score(first, first + width);
      }
      join(spans(kRightArc, 1), spans(kRightHalf, width - 1) + 1, spans(kRightHalf, width));
      join(spans(kLeftHalf, 0), spans(kLeftArc, width), spans(kLeftHalf, width));
    }
  }

  // Covers the nodes from `begin` to before `end` with trees side by side, or with one.
  void choose_roots(int32_t begin, int32_t end) {
    struct Choice {
      double score = kNoEdge;
      int32_t node = 0;
    };
    const auto head_of_root = [&](int32_t v) { return rooting_.root < 0 ? v : rooting_.root; };
    // The root of the last tree before each node, and where each root's tree starts.
    std::vector<Choice> before(n_ + 1), start(n_);
    before[begin].score = 0;
    for (int32_t v = begin; v < end; ++v) {
      for (int32_t first = begin; first <= (rooting_.single ? begin : v); ++first) {
        const double sum =
            before[first].score + best(kLeftHalf, first, v) + score(head_of_root(v), v);
        if (sum > start[v].score) start[v] = {sum, first};
      }
      if (rooting_.single && v + 1 < end) continue;
      for (int32_t root = begin; root <= v; ++root) {
        const double sum = start[root].score + best(kRightHalf, root, v);
        if (sum > before[v + 1].score) before[v + 1] = {sum, root};
      }
    }
    if (before[end].score == kNoEdge) throw no_tree();
    while (end > begin) {
      const int32_t root = before[end].node;
      heads_[root] = head_of_root(root);
      parts_.push_back({kRightHalf, root, end - 1});
      end = start[root].node;
      parts_.push_back({kLeftHalf, end, root});
    }
  }

  // Finds the best split of each chosen span again, which is cheaper than having stored them all.
  void expand_parts() {
    while (!parts_.empty()) {
      const auto [kind, first, last] = parts_.back();
      parts_.pop_back();
      if (first == last) continue;
      if (kind == kRightArc) heads_[last] = first;
      if (kind == kLeftArc) heads_[first] = last;
      double highest = kNoEdge;
      std::pair<Part, Part> chosen;
      for (int32_t split = first; split < last; ++split) {
        std::pair<Part, Part> two = {{kRightHalf, first, split}, {kLeftHalf, split + 1, last}};
        if (kind == kRightHalf)
          two = {{kRightArc, first, split + 1}, {kRightHalf, split + 1, last}};
        if (kind == kLeftHalf) two = {{kLeftHalf, first, split}, {kLeftArc, split, last}};
        const auto [a, b] = two;
        const double sum = best(a.kind, a.first, a.last) + best(b.kind, b.first, b.last);
        if (sum > highest) {
          highest = sum;
          chosen = two;
        }
      }
      parts_.push_back(chosen.first);
      parts_.push_back(chosen.second);
    }
  }

  const Graphs<T>& graphs_;
  const Rooting rooting_;
  Stop& stop_;
  const simd::MaxPlus max_plus_;
  Incoming<T> scores_;
  size_t graph_ = 0;
  int32_t n_ = 0;
  ptrdiff_t pitch_ = 0;
  double scale_ = 1;
  int32_t* heads_ = nullptr;
  std::vector<double> tables_;
  std::vector<Part> parts_;
};

}  // namespace

template <class T>
void max_projective_trees(const Graphs<T>& graphs, const int64_t* lengths, Rooting rooting,
                          int32_t* heads, double* totals, int threads, Stop& stop) {
  const double nanoseconds =
      one_pass_nanoseconds(graphs.nodes) + kNanosecondsPerSplit * std::pow(graphs.nodes, 3);
  const auto make = [&] { return Eisner<T>(graphs, rooting, stop); };
  solve_each_graph(graphs, lengths, nanoseconds, make, heads, totals, threads, stop);
}

template void max_projective_trees(const Graphs<float>&, const int64_t*, Rooting, int32_t*, double*,
                                   int, Stop&);
template void max_projective_trees(const Graphs<double>&, const int64_t*, Rooting, int32_t*,
                                   double*, int, Stop&);

}  // namespace sl
