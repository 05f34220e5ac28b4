// What it costs to rename a label of a first tree to one of a second. Costs are not NaN or
// negative.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <mutex>
#include <vector>

namespace sl {

class AskedRenames;

class Renames {
 public:
  virtual ~Renames() = default;
  virtual double between(int32_t a, int32_t b) = 0;
  // A lower bound on the cost between different labels.
  virtual double least() const { return 0; }
  // Not null if the costs must be asked for before they are read.
  virtual AskedRenames* asked() { return nullptr; }

  std::mutex in_use;  // for callers that may share one
};

// One cost between different labels. Equal ones are free.
class ConstantRenames final : public Renames {
 public:
  explicit ConstantRenames(double cost) : cost_(cost) {}
  double between(int32_t a, int32_t b) override { return a == b ? 0 : cost_; }
  double least() const override { return cost_; }

 private:
  double cost_;
};

// The table must outlive it.
class TableRenames final : public Renames {
 public:
  TableRenames(const double* table, size_t columns) : table_(table), columns_(columns) {}
  double between(int32_t a, int32_t b) override { return table_[a * columns_ + b]; }

 private:
  const double* table_;
  size_t columns_;
};

using LabelPairs = std::vector<std::array<int32_t, 2>>;

// Costs from a caller's function, which is asked once for each pair that is wanted. Any other pair
// costs infinity. Several threads may read it, while none wants or asks.
class AskedRenames final : public Renames {
 public:
  using Ask = std::function<std::vector<double>(const LabelPairs&)>;
  static constexpr size_t kMostPairs = 100'000'000;

  AskedRenames(size_t rows, size_t columns, Ask ask);

  double between(int32_t a, int32_t b) override;
  AskedRenames* asked() override { return this; }

  size_t all_pairs() const { return rows_ * columns_; }
  bool wants_all() const { return wanted_ == all_pairs(); }

  // May ask. Throws std::length_error past kMostPairs.
  void want(int32_t a, int32_t b);
  // Asks for the pairs that are still waiting.
  void ask();

 private:
  size_t place_of(uint64_t key) const;
  void grow();

  size_t rows_, columns_;
  Ask ask_;
  size_t wanted_ = 0;
  LabelPairs waiting_;
  // A hash table, until one cost for each pair takes no more room. Then there are no keys.
  std::vector<uint64_t> keys_;
  std::vector<double> costs_;
};

}  // namespace sl
