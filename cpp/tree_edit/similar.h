// Tree edit distance and mapping with unit costs, in time that follows the distance.
//
// The string edit distance of the labels in preorder is a lower bound, and is nearly always tight
// for similar trees. So this searches the usual recurrence best first, as A* does, with the
// distance of the remaining suffixes as its estimate. A step's *slack* is how much it adds to that
// bound.
//
// A *frame* is the problem of two nodes' forests of children, and a state in it is a place in each.
// From a state one deletes a node, inserts one, or pairs the two, which *calls* their frame. A
// frame is solved once, and all its callers go on from its result, as in a weighted Earley parser.
// The first solution is therefore optimal. Identical subtrees at both places are paired without a
// choice, since no mapping gains by doing otherwise.
//
// From {r{a{b}{c}}} to {r{b}{c}}, with the nodes numbered in preorder, the steps are:
//
//   frame 0, the whole trees      start at (0, 0)
//                                 call at (0, 0), to pair the two r
//   frame 1, the children of r    start at (1, 1)
//                                 move to (2, 1), which deletes a
//                                 move to (4, 3), past the identical b and c; the frame is solved
//   frame 0                       return to (4, 3)
//
// The strings r a b c and r b c are one edit apart too, so every step has a slack of 0.
//
// For k edits and no slack, time and memory are about n + k^2. They grow steeply with the slack,
// which is why the search can be told to give up.
#pragma once

#include <optional>

#include "tree_edit/forest_table.h"
#include "tree_edit/prepared_tree.h"
#include "tree_edit/suffix_distances.h"

namespace sl {

struct Effort {
  int32_t edits;  // between the strings
  size_t states;
};

// Keeps its buffers from one pair to the next.
class SimilarSearch {
 public:
  // The distance, or cutoff + 1 if it is larger. Nothing if that would take more than `effort`.
  std::optional<int64_t> distance(PreparedTree& a, PreparedTree& b, int64_t cutoff, Effort effort,
                                  Stop& stop);

  // After it has given up: a lower bound on the distance, and whether the strings were in reach.
  int64_t least_distance() const { return least_distance_; }
  bool has_close_strings() const { return suffixes_ != nullptr; }

  // An optimal mapping for the last distance, which must have been found within its cutoff.
  Mapping mapping() const;

 private:
  static constexpr int32_t kNone = -1;

  // A place in a frame: the next node `i` of one forest, and `j` of the other.
  struct State {
    int32_t frame, i, j;
  };

  // How a step has reached its state.
  enum class Kind : uint8_t {
    kStart,     // It is the first of its frame.
    kMove,      // It has deleted or inserted a node, or passed identical subtrees.
    kLeafPair,  // It has paired a leaf with a node, which needs no frame.
    kCall,      // It has not moved, and waits to pair the nodes at its place.
    kReturn,    // It has paired two nodes, whose children the frame `callee` has solved.
  };

  struct Step {
    Kind kind;
    State at;
    int32_t slack;
    int32_t previous = kNone;  // the step that it follows
    int32_t callee = kNone;
    int32_t next = kNone;  // among the steps of one slack, or the callers of one frame

    static Step start(State at, int32_t slack) { return {Kind::kStart, at, slack}; }
    static Step move(int32_t previous, State to, int32_t slack) {
      return {Kind::kMove, to, slack, previous};
    }
    static Step leaf_pair(int32_t previous, State to, int32_t slack) {
      return {Kind::kLeafPair, to, slack, previous};
    }
    static Step call(int32_t previous, State at, int32_t slack) {
      return {Kind::kCall, at, slack, previous};
    }
    static Step return_from(int32_t callee, int32_t previous, State to, int32_t slack) {
      return {Kind::kReturn, to, slack, previous, callee};
    }
  };

  struct Frame {
    int32_t end_a, end_b;
    int32_t bound_at_end;
    int32_t opened_at;  // the slack of its first caller
    int32_t last_step = kNone;
    int32_t first_caller = kNone;
  };

  // A hash map from states to their steps. Under the frame kNone, it has the frame of two nodes.
  class Visited {
   public:
    void clear();
    // Returns the value that is stored for the key, which is `value` if the key is new.
    int32_t insert(State key, int32_t value);
    size_t size() const { return size_; }

   private:
    struct Slot {
      State key;
      int32_t value = kNone;
    };
    std::vector<Slot> slots_;
    size_t size_ = 0;
  };

  int32_t bound(const Frame& frame, int32_t i, int32_t j, int32_t suffix_distance) const;
  void push(Step step);
  void visit(int32_t index);
  void branch(int32_t index, int32_t suffix_distance);
  void call(int32_t index);
  void resume(int32_t caller, int32_t callee);

  SuffixDistances both_directions_[2];
  const SuffixDistances* suffixes_ = nullptr;
  const PreorderTree *a_ = nullptr, *b_ = nullptr;
  std::vector<Step> steps_;
  std::vector<Frame> frames_;
  std::vector<int32_t> waiting_;  // by slack, the latest step
  int32_t most_slack_ = 0;
  int64_t least_distance_ = 0;
  Visited visited_;
};

}  // namespace sl
