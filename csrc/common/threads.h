// Division of work among threads, with results that do not depend on their number.
#pragma once

#include <atomic>
#include <exception>
#include <vector>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include "common/view.h"

#ifdef PHYSIO_CALLS_LIBGOMP
// What GCC makes of `omp parallel`.
extern "C" void GOMP_parallel(void (*body)(void*), void* data, unsigned threads, unsigned flags);
#endif

namespace physio_ext {

// Calls work() on each of an OpenMP team's threads, which torch's operators share.
template <class Work>
void on_team([[maybe_unused]] int threads, Work work) {
#ifdef PHYSIO_CALLS_LIBGOMP
  GOMP_parallel([](void* data) { (*static_cast<Work*>(data))(); }, &work, threads, 0);
#else
#pragma omp parallel num_threads(threads)
  work();
#endif
}

// Runs jobs 0 to count - 1. Each thread calls make_worker() once, for its scratch memory, and then
// worker(job) for the jobs that it takes. The first exception stops the rest and is rethrown.
template <class MakeWorker>
void parallel_for(Index count, int threads, MakeWorker make_worker) {
  std::atomic<Index> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto work = [&] {
    try {
      Index job = next++;
      if (job >= count) return;
      for (auto worker = make_worker(); job < count && !failed; job = next++) worker(job);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  if (threads > 1 && count > 1) {
    // Always the whole team: OpenMP ends and restarts threads when a team's size changes.
    on_team(threads, work);
  } else {
    work();
  }
  if (failure) std::rethrow_exception(failure);
}

// Sums over a batch are kept for each of at most this many shards. A shard is one job, and shards
// are added in order, so a sum is the same however the jobs were scheduled.
constexpr Index kMostShards = 64;

class ShardSums {
 public:
  ShardSums(Index shards, Index size) : size_(size), sums_(shards * size) {}

  double* shard(Index shard) { return sums_.data() + shard * size_; }

  void write_total(double* total) const {
    std::fill_n(total, size_, 0.0);
    for (std::size_t first = 0; first < sums_.size(); first += size_) {
      for (Index i = 0; i < size_; ++i) total[i] += sums_[first + i];
    }
  }

 private:
  Index size_;
  std::vector<double> sums_;
};

// While it lives, this thread treats denormal numbers as zero. x86 processors take up to a hundred
// times longer over them; 64-bit Arm has no such penalty.
class FlushDenormals {
#ifdef __x86_64__
 public:
  FlushDenormals() { _mm_setcsr(saved_ | kFlushResults | kFlushInputs); }
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kFlushResults = 0x8000, kFlushInputs = 0x40;
  const unsigned saved_ = _mm_getcsr();
#endif
};

}  // namespace physio_ext
