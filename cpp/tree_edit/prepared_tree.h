// A tree that builds each of its indexes on first use, and keeps it. Threads may share one.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "tree_edit/preorder_tree.h"
#include "tree_edit/zhang_shasha.h"

namespace sl {

class PreparedTree {
 public:
  explicit PreparedTree(const LabelledTree& tree) : heads_(tree.heads.begin(), tree.heads.end()) {
    labels_.reserve(size());
    for (int32_t node = 0; size_t(node) < size(); ++node) labels_.push_back(tree.label(node));
  }

  size_t size() const { return heads_.size(); }
  LabelledTree tree() const { return {{heads_.data(), size()}, labels_.data()}; }
  const std::vector<int32_t>& labels() const { return labels_; }
  bool operator==(const PreparedTree& other) const {
    return heads_ == other.heads_ && labels_ == other.labels_;
  }

  const PreorderTree& in_preorder(bool mirrored) { return get(preorder_[mirrored], mirrored); }
  EditTree& for_tables() { return get(for_tables_); }

 private:
  template <class Index>
  struct Lazy {
    std::atomic<bool> is_built{false};
    std::unique_ptr<Index> index;
  };

  template <class Index, class... Options>
  Index& get(Lazy<Index>& lazy, Options... options) {
    if (!lazy.is_built) {
      const std::lock_guard<std::mutex> lock(mutex_);
      if (!lazy.index) lazy.index = std::make_unique<Index>(tree(), options...);
      lazy.is_built = true;
    }
    return *lazy.index;
  }

  std::vector<int32_t> heads_, labels_;
  std::mutex mutex_;
  Lazy<PreorderTree> preorder_[2];
  Lazy<EditTree> for_tables_;
};

using PreparedTrees = std::vector<PreparedTree*>;

}  // namespace sl
