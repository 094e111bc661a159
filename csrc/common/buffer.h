// Scratch memory of one thread, aligned to a cache line.
#pragma once

#include <algorithm>
#include <memory>

#ifdef PHYSIO_SANITIZE
#include <sanitizer/asan_interface.h>
#endif

#include "common/view.h"

namespace physio_ext {

template <class T>
class Buffer {
 public:
  Buffer() = default;

  // Filled with zeros.
  explicit Buffer(Index size) {
    reserve(size);
    clear();
  }

  // Makes room for `size` elements, whose values are then unspecified.
  void reserve(Index size) {
    if (size <= size_) return;
    // Aligned by hand: glibc's aligned allocator often cannot reuse the block that it freed on the
    // last call, and writing to fresh pages is several times slower.
    storage_.reset(new T[size + kLine / sizeof(T)]);
    const auto address = reinterpret_cast<std::uintptr_t>(storage_.get());
    data_ = storage_.get() + (round_up(address, kLine) - address) / sizeof(T);
    size_ = size;
#ifdef PHYSIO_SANITIZE
    // The slack would hide an overrun by less than a vector.
    __asan_poison_memory_region(storage_.get(), (size + kLine / sizeof(T)) * sizeof(T));
    __asan_unpoison_memory_region(data_, size * sizeof(T));
#endif
  }

  void clear() { std::fill_n(data_, size_, T{}); }
  T* data() const { return data_; }
  T& operator[](Index i) const { return data_[i]; }

 private:
  static constexpr std::uintptr_t kLine = 64;
  std::unique_ptr<T[]> storage_;
  T* data_ = nullptr;
  Index size_ = 0;
};

}  // namespace physio_ext
