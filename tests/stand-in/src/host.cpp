// Highwater's GPU kernels, compiled for the host, with as much of CUDA as they use.
//
// Threads run one after another. The lanes of a warp that exchanges values are fibers that take turns.

#include <cstddef>
#include <cstring>
#include <math.h>
#include <ucontext.h>
#include <vector>

#define __device__ static
#define __forceinline__ inline

struct Range { size_t start, end; };
struct Dim { unsigned x; };
struct Entry { const char *name; size_t parameter_bytes; void (*run)(const void *); };

static std::vector<Entry> entries;
// Launches are never concurrent: each holds the lock on the memory.
static Dim threadIdx, blockIdx, blockDim, gridDim;
static const Range *mapped, *mapped_end;
static bool has_faulted;

template <class T> static T &at(long long address, long long index) {
  static T nowhere;
  size_t start = address + index * sizeof(T);
  for (const Range *range = mapped; range != mapped_end && start % sizeof(T) == 0; range++) {
    if (start >= range->start && start < range->end && range->end - start >= sizeof(T)) return *(T *)start;
  }
  has_faulted = true;
  return nowhere;
}

template <class To, class From> static To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

static float __int_as_float(int bits) { return same_bits<float>(bits); }
static int __float_as_int(float value) { return same_bits<int>(value); }
static float from_half(unsigned short bits) { return same_bits<_Float16>(bits); }
static unsigned short to_half(float value) { return same_bits<unsigned short>((_Float16)value); }

const unsigned WARP = 32;
static struct Lane { ucontext_t context; char stack[64 << 10]; float offers[2]; unsigned exchanges; bool is_done; } lanes[WARP];
static ucontext_t scheduler;
static bool is_in_fiber;

static float __shfl_xor_sync(unsigned mask, float value, int distance) {
  Lane &lane = lanes[threadIdx.x % WARP], &other = lanes[(threadIdx.x ^ distance) % WARP];
  has_faulted |= mask != ~0u || !is_in_fiber;
  if (!is_in_fiber) return value;
  unsigned turn = lane.exchanges++ % 2;
  lane.offers[turn] = value;
  swapcontext(&lane.context, &scheduler);
  // On a GPU, a lane that left early would give an undefined value.
  has_faulted |= other.exchanges < lane.exchanges;
  return other.offers[turn];
}

#define KERNEL(name, Parameters) \
  static void name(const Parameters p); \
  [[maybe_unused]] static Entry &name##_entry = \
      entries.emplace_back(Entry{#name, sizeof(Parameters), [](const void *words) { name(*(const Parameters *)words); }}); \
  static void name(const Parameters p)

#include "../../../native/src/exec/gpu/kernels.cu"

static const Entry *running;
static const void *parameters;

static void start_lane(Lane &lane) {
  getcontext(&lane.context);
  lane.context.uc_stack = {lane.stack, 0, sizeof lane.stack};
  lane.context.uc_link = &scheduler;
  lane.exchanges = 0, lane.is_done = false;
  makecontext(&lane.context, [] { running->run(parameters), lanes[threadIdx.x % WARP].is_done = true; }, 0);
}

static void run_warp(unsigned first) {
  for (unsigned round = 0, left = WARP; left > 0; round++) {
    for (unsigned index = 0; index < WARP; index++) {
      Lane &lane = lanes[index];
      threadIdx.x = first + index;
      // If the first lane needed no other, none does.
      is_in_fiber = index == 0 || lanes[0].exchanges > 0;
      if (!is_in_fiber) {
        running->run(parameters), left--;
        continue;
      }
      if (round == 0) start_lane(lane);
      if (!lane.is_done) swapcontext(&scheduler, &lane.context), left -= lane.is_done;
    }
  }
}

extern "C" const Entry *find_kernel(const char *name, size_t *parameter_bytes) {
  for (const Entry &entry : entries) {
    if (strcmp(entry.name, name) == 0) return *parameter_bytes = entry.parameter_bytes, &entry;
  }
  return nullptr;
}

// Returns whether every access was to mapped memory.
extern "C" bool run_kernel(const Entry *entry, unsigned blocks, unsigned threads, const void *words, const Range *ranges, size_t count) {
  running = entry, parameters = words, mapped = ranges, mapped_end = ranges + count;
  has_faulted = false, gridDim.x = blocks, blockDim.x = threads;
  for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) {
    for (unsigned first = 0; first < threads; first += WARP) run_warp(first);
  }
  return !has_faulted;
}
