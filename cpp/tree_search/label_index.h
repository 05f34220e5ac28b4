// Which trees of a collection have each label, and which labels each tree has, rarest first.
//
// A *token* is the first, second or any later use of a label in a tree. An edit takes away at most
// one token, and adds at most one. So two trees at distance k share all but k of the larger one's
// tokens, and a tree within k of a query has one of any k + 1 tokens of the query.
#pragma once

#include "tree_edit/prepared_tree.h"

namespace sl {

class LabelIndex {
 public:
  // Tokens are numbered from the rarest.
  using Token = uint32_t;

  // A tree's tokens, for comparing it with many of the collection's. One for each thread.
  class Query {
   public:
    explicit Query(const LabelIndex& index) : index_(index), has_(index.token_count()) {}
    void assign(const PreparedTree& tree);
    void assign_own(size_t tree);  // the same, but quicker, for one of the collection's

    // Those of its `count` rarest tokens that any tree has.
    Span<const Token> rarest(size_t count) const;

    // False if the tree's labels alone put it further away than `cutoff`.
    bool may_be_within(int64_t cutoff, size_t tree) const;

   private:
    const LabelIndex& index_;
    size_t size_ = 0;
    std::vector<int32_t> labels_;
    std::vector<Token> tokens_;
    std::vector<bool> has_;
  };

  LabelIndex(const PreparedTrees& trees, Stop& stop);

  size_t token_count() const { return holder_starts_.size() - 1; }
  // In ascending order.
  Span<const uint32_t> trees_with(Token token) const {
    return {holders_.data() + holder_starts_[token],
            holder_starts_[token + 1] - holder_starts_[token]};
  }

 private:
  std::vector<size_t> label_starts_;  // into `by_use_`
  std::vector<Token> by_use_;         // each label's tokens
  std::vector<size_t> tree_starts_, holder_starts_;
  std::vector<Token> tokens_;  // of each tree
  std::vector<uint32_t> holders_;
};

}  // namespace sl
