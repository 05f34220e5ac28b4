// The rename costs of TEDS (Zhong et al. 2020), for trees whose labels are their nodes' indices.
//
// Nodes of different kinds cost 1. Others cost the edit distance of their texts over the length of
// the longer one, which Myers's bit-parallel algorithm (1999) finds. Only for one thread at a time.
#pragma once

#include "support/span.h"
#include "tree_edit/renames.h"

namespace sl {

struct TextNodes {
  std::vector<int32_t> kinds;
  std::vector<uint32_t> characters;  // of all the texts
  std::vector<size_t> starts = {0};  // of each text, and then the end of the last

  Span<const uint32_t> text(int32_t node) const {
    return {characters.data() + starts[node], starts[node + 1] - starts[node]};
  }
};

class TextRenames final : public Renames {
 public:
  TextRenames(TextNodes a, TextNodes b);
  double between(int32_t a, int32_t b) override;

 private:
  // How the distance changes from each of 64 rows to the next.
  struct Steps {
    uint64_t up = ~uint64_t{0}, down = 0;
  };

  void use_pattern(int32_t node);
  size_t distance_to(Span<const uint32_t> text);

  TextNodes a_, b_;
  int32_t pattern_ = -1;  // the node of `a_` for which the masks are set
  size_t words_ = 0;
  std::vector<uint32_t> rows_;   // by character, its row of masks; 0 if the pattern lacks it
  std::vector<uint64_t> masks_;  // [rows, words]: where the pattern has that character
  std::vector<Steps> steps_;
};

}  // namespace sl
