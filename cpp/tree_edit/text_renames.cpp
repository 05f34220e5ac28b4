#include "tree_edit/text_renames.h"

#include <algorithm>
#include <stdexcept>
#include <unordered_map>

#include "support/buffer.h"

namespace sl {
namespace {

constexpr size_t kWordBits = 64;
constexpr uint32_t kAscii = 128;
// Comparing two such texts takes under a second, during which Ctrl-C is not noticed.
constexpr size_t kLongestText = 100'000;

}  // namespace

TextRenames::TextRenames(TextNodes a, TextNodes b) : a_(std::move(a)), b_(std::move(b)) {
  std::unordered_map<uint32_t, uint32_t> numbers;
  for (TextNodes* nodes : {&a_, &b_}) {
    for (uint32_t& character : nodes->characters) {
      if (character < kAscii) continue;
      character = numbers.try_emplace(character, uint32_t(kAscii + numbers.size())).first->second;
    }
  }
  rows_.resize(kAscii + numbers.size());
}

double TextRenames::between(int32_t a, int32_t b) {
  if (a_.kinds[a] != b_.kinds[b]) return 1;
  const Span<const uint32_t> pattern = a_.text(a);
  const Span<const uint32_t> text = b_.text(b);
  if (std::equal(pattern.begin(), pattern.end(), text.begin(), text.end())) return 0;
  if (pattern.size == 0 || text.size == 0) return 1;
  if (std::min(pattern.size, text.size) > kLongestText) {
    throw std::length_error("two cells that differ have over 100,000 characters each");
  }
  if (a != pattern_) use_pattern(a);
  return double(distance_to(text)) / double(std::max(pattern.size, text.size));
}

void TextRenames::use_pattern(int32_t node) {
  if (pattern_ >= 0) {
    for (uint32_t character : a_.text(pattern_)) rows_[character] = 0;
  }
  pattern_ = node;
  const Span<const uint32_t> pattern = a_.text(node);
  words_ = runs_of(pattern.size, kWordBits);
  uint32_t rows = 1;
  for (uint32_t character : pattern) {
    if (rows_[character] == 0) rows_[character] = rows++;
  }
  masks_.assign(rows * words_, 0);
  for (size_t at = 0; at < pattern.size; ++at) {
    masks_[rows_[pattern[at]] * words_ + at / kWordBits] |= uint64_t{1} << at % kWordBits;
  }
}

size_t TextRenames::distance_to(Span<const uint32_t> text) {
  // Moves 64 rows on to the next column. `carry` is the step along the row above them, and then
  // that along their last row.
  const auto advance = [](Steps& column, uint64_t equal, Steps& carry) {
    const uint64_t may_stay = equal | column.down | carry.down;
    const uint64_t stays = (((may_stay & column.up) + column.up) ^ column.up) | may_stay;
    const uint64_t rises = column.down | ~(stays | column.up);
    const uint64_t falls = column.up & stays;
    const uint64_t rises_above = rises << 1 | carry.up;
    column = {falls << 1 | carry.down | ~(stays | rises_above), rises_above & stays};
    carry = {rises >> (kWordBits - 1), falls >> (kWordBits - 1)};
  };
  Steps first;  // most texts fit in this one word, which then stays in registers
  steps_.assign(words_, {});
  for (uint32_t character : text) {
    const uint64_t* equal = masks_.data() + rows_[character] * words_;
    Steps carry{1, 0};
    advance(first, equal[0], carry);
    for (size_t word = 1; word < words_; ++word) advance(steps_[word], equal[word], carry);
  }
  steps_[0] = first;

  size_t distance = text.size;
  size_t rows = a_.text(pattern_).size;
  for (const Steps& column : steps_) {
    const uint64_t used = rows < kWordBits ? (uint64_t{1} << rows) - 1 : ~uint64_t{0};
    distance += __builtin_popcountll(column.up & used);
    distance -= __builtin_popcountll(column.down & used);
    rows -= std::min(rows, kWordBits);
  }
  return distance;
}

}  // namespace sl
