// Runs a CUDA grid on one CPU thread, a block at a time, with a fiber for each of its threads.
//
// A thread runs until it must wait, and a warp until all of it waits for the block, so threads get
// as far apart as the barriers allow. PHYSIO_EXT_ORDER=descending reverses the order of blocks,
// warps and lanes. Two threads that race therefore meet in both orders, and one order is wrong.
//
// AddressSanitizer sees overruns of shared memory, and host code that touches device memory.
#include <cuda_runtime.h>
#include <sanitizer/asan_interface.h>

#include <cstdlib>
#include <map>
#include <memory>
#include <string>
#include <vector>

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace physio_ext::cuda {
double2 shared_memory[(256 << 10) / sizeof(double2)];
}

// Saves the x86-64 callee's registers on this stack, stores that in *from, and resumes `to`.
// swapcontext would make a system call each time.
extern "C" void switch_stack(void** from, void* to);
asm(R"(
.text
.hidden switch_stack
.globl switch_stack
switch_stack:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {
namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024, kStackWords = 8192 + 40;

enum class Waits { for_warp, for_block, finished };

struct Fiber {
  void* stack;
  Waits waits;
  int line;
};

Fiber fibers[kMostThreads];
void* scheduler;
const std::function<void()>* body;
const char* fault;
// What the lanes of the running warp give at a meeting, and what they then read.
std::uint64_t offered[kWarp], exchanged[kWarp];
int votes, counted_votes;

std::map<const void*, std::size_t> allowed_bytes;
std::vector<std::pair<void*, std::size_t>> device_memory;

const bool kDescending =
    std::getenv("PHYSIO_EXT_ORDER") && std::getenv("PHYSIO_EXT_ORDER") == std::string("descending");
unsigned ordered(unsigned i, unsigned count) { return kDescending ? count - 1 - i : i; }

void wait(Waits waits, int line) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.waits = waits;
  fiber.line = line;
  switch_stack(&fiber.stack, scheduler);
}

void start_thread() {
  (*body)();
  wait(Waits::finished, 0);
}

void create_fibers() {
  static const std::unique_ptr<void*[]> stacks(new void*[kMostThreads * kStackWords]);
  for (unsigned thread = 0; thread < blockDim.x; ++thread) {
    void** top = &stacks[(thread + 1) * kStackWords];
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(start_thread);
    fibers[thread].stack = top - 8;  // below the six registers that switch_stack restores
  }
}

// Whether these threads all wait at one place, or have all finished.
bool together(const Fiber* first, unsigned count) {
  for (unsigned i = 1; i < count; ++i) {
    if (first[i].waits != first->waits || first[i].line != first->line) return false;
  }
  return true;
}

void run_warp(unsigned first) {
  do {
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      threadIdx.x = first + ordered(lane, kWarp);
      switch_stack(&scheduler, fibers[threadIdx.x].stack);
    }
    if (!together(fibers + first, kWarp)) fault = "a warp's lanes wait at different places";
    std::memcpy(exchanged, offered, sizeof(offered));
  } while (!fault && fibers[first].waits == Waits::for_warp);
}

void run_block(std::size_t shared_bytes) {
  char* shared = reinterpret_cast<char*>(physio_ext::cuda::shared_memory);
  __asan_unpoison_memory_region(shared, shared_bytes);
  std::memset(shared, 0xff, shared_bytes);  // NaN, or -1
  create_fibers();
  const unsigned warps = blockDim.x / kWarp;
  do {
    counted_votes = std::exchange(votes, 0);
    for (unsigned warp = 0; warp < warps && !fault; ++warp) run_warp(ordered(warp, warps) * kWarp);
    if (!fault && !together(fibers, blockDim.x)) fault = "a block's warps wait at different places";
  } while (!fault && fibers[0].waits == Waits::for_block);
}

}  // namespace

int meet_block(bool vote, int line) {
  votes += vote;
  wait(Waits::for_block, line);
  return counted_votes;
}

const std::uint64_t* meet_warp(unsigned mask, std::uint64_t value, int line) {
  if (mask != ~0u) fault = "only whole warps are emulated";
  offered[threadIdx.x % kWarp] = value;
  wait(Waits::for_warp, line);
  return exchanged;
}

void allow_shared_bytes(const void* kernel, std::size_t bytes) { allowed_bytes[kernel] = bytes; }

const char* run(const void* kernel, dim3 grid, dim3 block, std::size_t shared_bytes,
                const std::function<void()>& thread) {
  if (grid.x == 0 || block.x == 0 || block.x > kMostThreads || block.x % kWarp)
    return "invalid geometry";
  if (shared_bytes > allowed_bytes.try_emplace(kernel, 48 << 10).first->second) {
    return "too much shared memory";
  }
  gridDim = grid, blockDim = block, body = &thread, fault = nullptr;
  __asan_poison_memory_region(physio_ext::cuda::shared_memory,
                              sizeof(physio_ext::cuda::shared_memory));
  for (const auto& [address, bytes] : device_memory) __asan_unpoison_memory_region(address, bytes);
  for (unsigned i = 0; i < grid.x && !fault; ++i) {
    blockIdx.x = ordered(i, grid.x);
    run_block(shared_bytes);
  }
  for (const auto& [address, bytes] : device_memory) __asan_poison_memory_region(address, bytes);
  return fault;
}

}  // namespace emulator

// Between these two calls, only kernels may touch the memory.
extern "C" __attribute__((visibility("default"))) void add_device_memory(void* address,
                                                                         std::size_t bytes) {
  emulator::device_memory.emplace_back(address, bytes);
  __asan_poison_memory_region(address, bytes);
}

extern "C" __attribute__((visibility("default"))) void forget_device_memory() {
  for (const auto& [address, bytes] : emulator::device_memory)
    __asan_unpoison_memory_region(address, bytes);
  emulator::device_memory.clear();
}
