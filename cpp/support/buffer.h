// Scratch memory that is cache-line aligned, uninitialised and reused between jobs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace sl {

constexpr size_t kCacheLine = 64;

// How many runs of `length` it takes to cover `count`.
constexpr size_t runs_of(size_t count, size_t length) { return (count + length - 1) / length; }

constexpr size_t round_up(size_t value, size_t step) { return runs_of(value, step) * step; }

template <class T>
class Buffer {
 public:
  // Makes room for `count` elements. Growing discards the contents.
  T* reserve(size_t count) {
    if (count <= capacity_ && data_) return data_;
    const size_t bytes = count * sizeof(T);
    const size_t alignment = bytes >= 2 * kHugePage ? kHugePage : kCacheLine;
    storage_.reset();
    data_ = nullptr;
    storage_.reset(new char[bytes + alignment]);
    data_ = reinterpret_cast<T*>(round_up(reinterpret_cast<uintptr_t>(storage_.get()), alignment));
    capacity_ = count;
#ifdef MADV_HUGEPAGE
    // Faulting in 4 KiB pages can cost more than the pass that fills them.
    if (alignment == kHugePage) madvise(data_, bytes, MADV_HUGEPAGE);
#endif
    return data_;
  }

  T* data() const { return data_; }

 private:
  static constexpr size_t kHugePage = size_t{2} << 20;
  std::unique_ptr<char[]> storage_;
  T* data_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace sl
