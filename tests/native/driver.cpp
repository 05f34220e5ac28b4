// Reads jobs from standard input and prints the instruction set, then one line for each job.
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include "arborescence/arborescence.h"
#include "forward_tree/forward_tree.h"
#include "spanning_tree/euclidean.h"
#include "tree_edit/distances.h"
#include "vector_metrics/vector_metrics.h"

namespace {

template <class T>
std::vector<T> read(size_t count) {
  std::vector<T> values(count);
  for (T& value : values) {
    double number;
    std::cin >> number;
    value = T(number);
  }
  return values;
}

template <class T>
void run_on_matrix(const std::string& job, int64_t n, int64_t m, sl::Stop& stop) {
  const auto values = read<T>(n * m);
  std::vector<int32_t> heads(n);
  const auto dtype = sizeof(T) == 4 ? sl::Dtype::kFloat32 : sl::Dtype::kFloat64;
  sl::States states{reinterpret_cast<const char*>(values.data()),
                    dtype,
                    1,
                    size_t(n),
                    size_t(m),
                    0,
                    ptrdiff_t(m * sizeof(T))};
  if (job == "cka") {  // between the first half of the rows and the second, in billionths
    states.layers = 2;
    states.tokens /= 2;
    states.layer_stride = ptrdiff_t(states.tokens) * states.token_stride;
    sl::TokenList tokens(states.tokens);
    std::iota(tokens.begin(), tokens.end(), 0);
    double matrix[4];
    sl::linear_cka(states, tokens, matrix, 2, stop);
    std::cout << int64_t(matrix[1] * 1e9);
    return;
  }
  if (job == "forward") {
    sl::forward_trees(states, &n, heads.data(), nullptr, 2, stop);
  } else if (job == "reachability") {
    std::vector<double> distances(n);
    sl::euclidean_trees(states, &n, {false, 3}, heads.data(), distances.data(), 2, stop);
  } else {
    const bool by_head = job == "by-head";
    const sl::Graphs<T> graph{values.data(), 1, size_t(n), 0, by_head ? n : 1, by_head ? 1 : n};
    double total;
    sl::max_arborescences(graph, &n, {0, false}, heads.data(), &total, 1, stop);
  }
  for (int32_t head : heads) std::cout << head << ' ';
}

void run_edit(size_t n, size_t m, sl::Stop& stop) {
  const auto a = read<int32_t>(n), b = read<int32_t>(m);
  const std::array<int64_t, 2> pair{0, 1};
  int64_t distance;
  sl::tree_distances({{{a.data(), n}, nullptr}, {{b.data(), m}, nullptr}}, {&pair, 1},
                     sl::Distance::kZhangShasha, &distance, 1, stop);
  std::cout << distance;
}

}  // namespace

int main() {
  std::cout << sl::simd::current_isa() << '\n';
  sl::Stop stop;
  std::string job;
  for (int64_t bytes, n, m; std::cin >> job >> bytes >> n >> m; std::cout << '\n') {
    if (job == "edit") {
      run_edit(n, m, stop);
    } else {
      (bytes == 4 ? run_on_matrix<float> : run_on_matrix<double>)(job, n, m, stop);
    }
  }
}
