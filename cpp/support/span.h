// A borrowed, contiguous run of elements.
#pragma once

#include <cstddef>

namespace sl {

template <class T>
struct Span {
  T* data;
  size_t size;

  T& operator[](size_t index) const { return data[index]; }
  T* begin() const { return data; }
  T* end() const { return data + size; }
};

}  // namespace sl
