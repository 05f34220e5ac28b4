#include "tree_edit/similar.h"

#include <cstdlib>

namespace sl {
namespace {

// The estimate is weak where the suffixes' distances are out of reach, so they reach this much
// further than the whole strings need.
constexpr int32_t kMostSpareEdits = 64;
constexpr size_t kStepsPerPoll = 4096;
constexpr size_t kFirstSlots = 128;

}  // namespace

void SimilarSearch::Visited::clear() {
  slots_.assign(kFirstSlots, {});
  size_ = 0;
}

int32_t SimilarSearch::Visited::insert(State key, int32_t value) {
  if (2 * size_ >= slots_.size()) {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    size_ = 0;
    for (const Slot& slot : old) {
      if (slot.value != kNone) insert(slot.key, slot.value);
    }
  }
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  uint64_t hash = 0;
  for (int32_t part : {key.frame, key.i, key.j}) hash = (hash + uint32_t(part)) * kGoldenRatio;
  for (size_t at = hash >> 32;; ++at) {
    Slot& slot = slots_[at & (slots_.size() - 1)];
    if (slot.value == kNone) {
      slot = {key, value};
      ++size_;
    }
    if (slot.key.frame == key.frame && slot.key.i == key.i && slot.key.j == key.j)
      return slot.value;
  }
}

std::optional<int64_t> SimilarSearch::distance(PreparedTree& a, PreparedTree& b, int64_t cutoff,
                                               Effort effort, Stop& stop) {
  const auto most_edits = int32_t(std::min<int64_t>(cutoff, effort.edits));
  suffixes_ = nullptr;
  least_distance_ = most_edits + 1;
  for (bool mirrored : {false, true}) {
    SuffixDistances& suffixes = both_directions_[mirrored];
    suffixes.reset(a.in_preorder(mirrored).labels, b.in_preorder(mirrored).labels);
    if (suffixes.reach_start(most_edits, stop)) continue;
    if (most_edits == cutoff) return cutoff + 1;
    return {};
  }
  const bool mirrored = both_directions_[1].beyond() > both_directions_[0].beyond();
  SuffixDistances& suffixes = both_directions_[mirrored];
  const int32_t least = suffixes.beyond() - 1;
  most_slack_ = int32_t(std::min<int64_t>(cutoff, a.size() + b.size()) - least);
  const int32_t spare_edits = std::min({most_slack_, least / 2 + 2, kMostSpareEdits});
  for (int32_t edit = 0; edit < spare_edits; ++edit) suffixes.allow_one_more_edit(stop);

  suffixes_ = &suffixes;
  a_ = &a.in_preorder(mirrored);
  b_ = &b.in_preorder(mirrored);
  steps_.clear();
  waiting_.clear();
  visited_.clear();
  frames_.assign(1, {a_->size(), b_->size(), 0, 0});
  push(Step::start({0, 0, 0}, 0));
  size_t taken = 0;
  for (size_t slack = 0; slack < waiting_.size(); ++slack) {
    least_distance_ = least + int64_t(slack);
    while (waiting_[slack] != kNone) {
      stop.check_every(kStepsPerPoll, taken);
      if (++taken > effort.states) return {};
      const int32_t index = waiting_[slack];
      waiting_[slack] = steps_[index].next;
      if (frames_[steps_[index].at.frame].last_step != kNone) continue;
      if (steps_[index].kind == Kind::kCall) {
        call(index);
      } else {
        visit(index);
      }
      if (frames_[0].last_step != kNone) return least + int64_t(slack);
    }
  }
  return cutoff + 1;
}

// A lower bound on the cost of the rest of a frame. It is exact once either forest is used up.
int32_t SimilarSearch::bound(const Frame& frame, int32_t i, int32_t j,
                             int32_t suffix_distance) const {
  const int32_t difference_in_size = std::abs((frame.end_a - i) - (frame.end_b - j));
  return std::max(suffix_distance - frame.bound_at_end, difference_in_size);
}

void SimilarSearch::push(Step step) {
  if (step.slack > most_slack_) return;
  if (size_t(step.slack) >= waiting_.size()) waiting_.resize(step.slack + 1, kNone);
  step.next = waiting_[step.slack];
  waiting_[step.slack] = int32_t(steps_.size());
  steps_.push_back(step);
}

void SimilarSearch::visit(int32_t index) {
  const Step step = steps_[index];
  if (visited_.insert(step.at, index) != index) return;
  Frame& frame = frames_[step.at.frame];
  if (step.at.i == frame.end_a || step.at.j == frame.end_b) {
    frame.last_step = index;
    for (int32_t caller = frame.first_caller; caller != kNone; caller = steps_[caller].next) {
      resume(caller, step.at.frame);
    }
    return;
  }
  const int32_t suffix_distance = suffixes_->between(step.at.i, step.at.j);
  int32_t i = step.at.i;
  int32_t j = step.at.j;
  while (i < frame.end_a && j < frame.end_b && are_identical(*a_, i, *b_, j)) {
    i = a_->end_of(i);
    j = b_->end_of(j);
  }
  if (i == step.at.i) return branch(index, suffix_distance);
  // Equal symbols at the start of two strings leave their distance as it is.
  const int32_t added =
      bound(frame, i, j, suffix_distance) - bound(frame, step.at.i, step.at.j, suffix_distance);
  push(Step::move(index, {step.at.frame, i, j}, step.slack + added));
}

void SimilarSearch::branch(int32_t index, int32_t suffix_distance) {
  const Step step = steps_[index];
  const Frame frame = frames_[step.at.frame];
  const auto next_to = [&](int32_t i, int32_t j) {
    return suffixes_->between(i, j, suffix_distance - 1, suffix_distance + 1);
  };
  const int32_t base = step.slack - bound(frame, step.at.i, step.at.j, suffix_distance);
  const int32_t after_a = a_->end_of(step.at.i);
  const int32_t after_b = b_->end_of(step.at.j);
  const int32_t rename = a_->labels[step.at.i] == b_->labels[step.at.j] ? 0 : 1;

  // Two single trees with equal roots are best paired at those.
  if (rename != 0 || after_a != frame.end_a || after_b != frame.end_b) {
    for (const auto& [i, j] :
         {std::pair(step.at.i + 1, step.at.j), std::pair(step.at.i, step.at.j + 1)}) {
      push(Step::move(index, {step.at.frame, i, j}, base + 1 + bound(frame, i, j, next_to(i, j))));
    }
  }
  // Pairing is pushed last, and so tried first.
  const Frame inner{after_a, after_b, suffixes_->between(after_a, after_b), 0};
  const int32_t slack =
      base + rename +
      bound(inner, step.at.i + 1, step.at.j + 1, next_to(step.at.i + 1, step.at.j + 1)) +
      bound(frame, after_a, after_b, inner.bound_at_end);
  if (a_->sizes[step.at.i] == 1 || b_->sizes[step.at.j] == 1) {
    push(Step::leaf_pair(index, {step.at.frame, after_a, after_b}, slack));
  } else {
    push(Step::call(index, step.at, slack));
  }
}

void SimilarSearch::call(int32_t index) {
  const Step step = steps_[index];
  const auto fresh = int32_t(frames_.size());
  const int32_t callee = visited_.insert({kNone, step.at.i, step.at.j}, fresh);
  if (callee == fresh) {
    const int32_t end_a = a_->end_of(step.at.i);
    const int32_t end_b = b_->end_of(step.at.j);
    frames_.push_back({end_a, end_b, suffixes_->between(end_a, end_b), step.slack});
    push(Step::start({callee, step.at.i + 1, step.at.j + 1}, step.slack));
  }
  if (frames_[callee].last_step != kNone) return resume(index, callee);
  steps_[index].next = frames_[callee].first_caller;
  frames_[callee].first_caller = index;
}

void SimilarSearch::resume(int32_t caller, int32_t callee) {
  const Step step = steps_[caller];
  const Frame& frame = frames_[callee];
  const int32_t slack = step.slack + steps_[frame.last_step].slack - frame.opened_at;
  push(Step::return_from(callee, step.previous, {step.at.frame, frame.end_a, frame.end_b}, slack));
}

Mapping SimilarSearch::mapping() const {
  std::vector<int32_t> partners(a_->size(), kNone);
  const auto pair = [&](int32_t i, int32_t j) { partners[a_->nodes[i]] = b_->nodes[j]; };
  std::vector<int32_t> open = {0};
  while (!open.empty()) {
    const Step* step = &steps_[frames_[open.back()].last_step];
    open.pop_back();
    for (; step->kind != Kind::kStart; step = &steps_[step->previous]) {
      const State from = steps_[step->previous].at;
      if (step->kind != Kind::kMove) {
        pair(from.i, from.j);
        if (step->kind == Kind::kReturn) open.push_back(step->callee);
      } else if (step->at.i - from.i == step->at.j - from.j) {  // identical subtrees
        for (int32_t k = 0; k < step->at.i - from.i; ++k) pair(from.i + k, from.j + k);
      }
    }
  }
  Mapping pairs;
  for (int32_t node = 0; node < a_->size(); ++node) {
    if (partners[node] != kNone) pairs.push_back({node, partners[node]});
  }
  return pairs;
}

}  // namespace sl
