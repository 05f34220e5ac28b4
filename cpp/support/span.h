// A borrowed, contiguous run of elements.
#pragma once

#include <cstddef>
#include <vector>

namespace sl {

template <class T>
struct Span {
  T* data;
  size_t size;

  T& operator[](size_t index) const { return data[index]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }
};

// As std::partition_point, but without the branches, half of which a CPU would mispredict.
template <class T, class IsBefore>
T* first_not(Span<T> items, IsBefore is_before) {
  if (items.size == 0) return items.data;
  while (items.size > 1) {
    const size_t half = items.size / 2;
    items.data += half * size_t(is_before(items[half - 1]));  // GCC makes a branch of ?:
    items.size -= half;
  }
  return items.data + (is_before(items[0]) ? 1 : 0);
}

template <class T>
Span<const T> all_of(const std::vector<T>& items) {
  return {items.data(), items.size()};
}

}  // namespace sl
