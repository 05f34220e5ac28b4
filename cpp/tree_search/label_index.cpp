#include "tree_search/label_index.h"

#include <numeric>

namespace sl {
namespace {

constexpr size_t kTreesPerPoll = 256;

// Turns counts into the place at which each one's items start.
void counts_to_starts(std::vector<size_t>& counts) {
  counts.push_back(0);
  std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), size_t{0});
}

}  // namespace

LabelIndex::LabelIndex(const PreparedTrees& trees, Stop& stop) {
  // Calls visit(label, how often the tree had it before) for each node of each tree.
  std::vector<uint32_t> uses;
  const auto for_each_use = [&](auto visit) {
    for (size_t tree = 0; tree < trees.size(); ++tree) {
      stop.check_every(kTreesPerPoll, tree);
      for (const int32_t label : trees[tree]->labels()) {
        if (size_t(label) >= uses.size()) uses.resize(label + 1);
        visit(label, uses[label]++);
      }
      for (const int32_t label : trees[tree]->labels()) uses[label] = 0;
    }
  };
  for_each_use([&](int32_t label, size_t earlier) {
    if (size_t(label) >= label_starts_.size()) label_starts_.resize(label + 1);
    label_starts_[label] = std::max(label_starts_[label], earlier + 1);
  });
  counts_to_starts(label_starts_);

  for (const PreparedTree* tree : trees) tree_starts_.push_back(tree->size());
  counts_to_starts(tree_starts_);
  tokens_.reserve(tree_starts_.back());
  std::vector<uint32_t> frequencies(label_starts_.back());
  for_each_use([&](int32_t label, size_t earlier) {
    tokens_.push_back(Token(label_starts_[label] + earlier));
    ++frequencies[tokens_.back()];
  });

  // A counting sort by frequency gives the tokens their numbers.
  std::vector<size_t> next_number(trees.size() + 1);
  for (const uint32_t frequency : frequencies) ++next_number[frequency];
  counts_to_starts(next_number);
  holder_starts_.resize(frequencies.size());
  for (const uint32_t frequency : frequencies) {
    by_use_.push_back(Token(next_number[frequency]++));
    holder_starts_[by_use_.back()] = frequency;
  }
  counts_to_starts(holder_starts_);

  holders_.resize(tokens_.size());
  std::vector<size_t> next_holder = holder_starts_;
  for (size_t tree = 0; tree < trees.size(); ++tree) {
    stop.check_every(kTreesPerPoll, tree);
    for (size_t at = tree_starts_[tree]; at < tree_starts_[tree + 1]; ++at) {
      holders_[next_holder[by_use_[tokens_[at]]]++] = uint32_t(tree);
    }
  }
  // Reading the lists back gives each tree its tokens in order.
  std::vector<size_t> next_token = tree_starts_;
  for (Token token = 0; token < token_count(); ++token) {
    stop.check_every(kTreesPerPoll, token);
    for (const uint32_t tree : trees_with(token)) tokens_[next_token[tree]++] = token;
  }
}

void LabelIndex::Query::assign_own(size_t tree) {
  for (const Token token : tokens_) has_[token] = false;
  const Token* all = index_.tokens_.data();
  tokens_.assign(all + index_.tree_starts_[tree], all + index_.tree_starts_[tree + 1]);
  size_ = tokens_.size();
  for (const Token token : tokens_) has_[token] = true;
}

void LabelIndex::Query::assign(const PreparedTree& tree) {
  for (const Token token : tokens_) has_[token] = false;
  tokens_.clear();
  size_ = tree.size();
  labels_ = tree.labels();
  std::sort(labels_.begin(), labels_.end());
  const std::vector<size_t>& starts = index_.label_starts_;
  size_t earlier = 0;
  for (size_t at = 0; at < size_ && size_t(labels_[at]) + 1 < starts.size(); ++at) {
    earlier = at > 0 && labels_[at] == labels_[at - 1] ? earlier + 1 : 0;
    const size_t use = starts[labels_[at]] + earlier;
    if (use < starts[labels_[at] + 1]) tokens_.push_back(index_.by_use_[use]);
  }
  std::sort(tokens_.begin(), tokens_.end());
  for (const Token token : tokens_) has_[token] = true;
}

Span<const LabelIndex::Token> LabelIndex::Query::rarest(size_t count) const {
  const size_t unknown = size_ - tokens_.size();
  return {tokens_.data(), std::min(count - std::min(count, unknown), tokens_.size())};
}

bool LabelIndex::Query::may_be_within(int64_t cutoff, size_t tree) const {
  const size_t first = index_.tree_starts_[tree];
  const size_t end = index_.tree_starts_[tree + 1];
  int64_t least = std::max<int64_t>(int64_t(size_) - int64_t(end - first), 0);
  // The rarest tokens come first, and are the likeliest to be missing.
  for (size_t at = first; at < end && least <= cutoff; ++at)
    least += has_[index_.tokens_[at]] ? 0 : 1;
  return least <= cutoff;
}

}  // namespace sl
