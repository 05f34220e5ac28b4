// The inner loops of Prim's and Eisner's algorithms; see PrimOps and MaxPlus. Only for target.cpp.
#pragma once

#include "simd/scores.h"

namespace sl::simd {
namespace {

// An odd number for each node. The entry of two nodes is multiplied by both of theirs.
constexpr uint32_t kSaltStep = 0x9E3779BAu;
constexpr uint32_t kFirstSalt = 0x85EBCA6Bu;
constexpr uint32_t salt_of(size_t node) { return kFirstSalt + uint32_t(node) * kSaltStep; }

// One-to-one for an odd salt. The shifts bring high bits down, where a product spreads them.
template <class Words>
SL_INLINE Words salted(Words words, Words salts) {
  return (words ^ (words >> 11) ^ (words >> 22)) * salts;
}

// Covers the nodes from `at` in vectors of kLanes, and hands the rest to narrower ones.
template <class T, size_t kLanes = kBytes / sizeof(T)>
Relaxed relax_from(size_t at, const T* weights, T sign, int32_t node, Frontier<T> frontier) {
  using V = Vec<T, kLanes>;
  constexpr size_t kWords = sizeof(V) / sizeof(uint32_t);
  using Words = Vec<uint32_t, kWords>;
  Words salts;
  for (size_t word = 0; word < kWords; ++word) {
    salts[word] = salt_of(node) * salt_of(at + word * kLanes / kWords);
  }
  const uint32_t salt_step = salt_of(node) * uint32_t(kLanes) * kSaltStep;
  const V own = V{} + T(node);
  Words hashes = {};
  V least = V{} + kInfinity<T>;
  auto valid = ~(V{} < V{});
  for (; at + kLanes <= frontier.n; at += kLanes) {
    const V offered = load<V>(weights + at) * sign;
    hashes ^= salted(Words(offered), salts);
    salts += salt_step;
    valid &= offered > -kInfinity<T>;
    const V old = load<V>(frontier.costs + at);
    const V from = load<V>(frontier.from + at);
    const V on_a_tie = smaller(own, from);
    store(frontier.from + at, offered < old ? own : offered == old ? on_a_tie : from);
    const V cost = smaller(offered, old);  // which keeps an old NaN
    store(frontier.costs + at, cost);
    least = smaller(cost, least);
  }
  Relaxed rest = {kInfinity<double>, 0, false};
  if constexpr (kLanes > 1) {
    if (at < frontier.n) rest = relax_from<T, kLanes / 2>(at, weights, sign, node, frontier);
  }
  return {smaller<double>(-lane_max(-least), rest.least),
          reduce(hashes, [](Words a, Words b) { return a ^ b; }) ^ rest.hash,
          lane_sum(~valid) != 0 || rest.invalid};
}

template <class T>
Relaxed relax(const T* weights, T sign, int32_t node, Frontier<T> frontier) {
  Relaxed found = relax_from(0, weights, sign, node, frontier);
  // The diagonal has no mirror image to cancel it.
  const T diagonal = weights[node] * sign;
  for (size_t byte = 0; byte < sizeof(T); byte += sizeof(uint32_t)) {
    const auto word = load<uint32_t>(reinterpret_cast<const char*>(&diagonal) + byte);
    found.hash ^= salted(word, salt_of(node) * salt_of(node));
  }
  return found;
}

template <class T>
size_t find(const T* values, T value, size_t start, size_t n) {
  constexpr size_t kLanes = kBytes / sizeof(T);
  constexpr size_t kVectors = 4;
  constexpr uint32_t kAllLanes = (uint32_t{1} << kFloats) - 1;
  for (; start + kVectors * kLanes <= n; start += kVectors * kLanes) {
    Ints equal = {};
    for (size_t v = 0; v < kVectors; ++v) {
      equal |= Ints(load<Vec<T>>(values + start + v * kLanes) == value);
    }
    if (at_most(Floats(equal), Floats{}) != kAllLanes) break;  // a true lane reads as NaN
  }
  while (start < n && !(values[start] == value)) ++start;
  return start;
}

template <class T>
constexpr PrimOps<T> kPrimOps = {relax<T>, find<T>};

void max_plus(Diagonal a, Diagonal b, size_t terms, size_t count, double* out) {
  constexpr size_t kVectors = kDoubles == 8 ? 2 : 4;
  for (size_t at = 0; at < count; at += kVectors * kDoubles) {
    Doubles best[kVectors];
    for (Doubles& part : best) part = Doubles{} - kInfinity<double>;
    for (ptrdiff_t k = 0; k < ptrdiff_t(terms); ++k) {
      for (size_t v = 0; v < kVectors; ++v) {
        const size_t i = at + v * kDoubles;
        const Doubles sum =
            load_doubles(a.start + k * a.stride + i) + load_doubles(b.start + k * b.stride + i);
        best[v] = larger(sum, best[v]);
      }
    }
    for (size_t v = 0; v < kVectors; ++v) store(out + at + v * kDoubles, best[v]);
  }
}

}  // namespace
}  // namespace sl::simd
