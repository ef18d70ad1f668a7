/* Highwater's CUDA allocator, as libhighwater_allocator.so.
 *
 * Every function may be called from any thread. A device is an ordinal, opened on first use. A stream is a CUstream of
 * the device's primary context, which must not be destroyed while the library is in use; cudaStreamPerThread is refused.
 * The devices that are open can use each other's blocks, where the hardware allows that.
 */
#ifndef HIGHWATER_ALLOCATOR_H
#define HIGHWATER_ALLOCATOR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Allocates memory for work on a stream, aligned to 256 bytes. Returns NULL for 0 bytes, or on failure. */
void *highwater_allocate(size_t bytes, int device, void *stream);
/* Frees a block. Only the address is used, and NULL is ignored. */
void highwater_free(void *address, size_t bytes, int device, void *stream);
/* Notes that another stream uses the block. After the block is freed, it is not reused until that stream has finished
 * the work that was queued on it at the time of the free. */
void highwater_record_stream(void *address, void *stream);
/* Waits for the streams that still use freed blocks, and gives all unused memory back to the driver. */
void highwater_empty_cache(void);
/* Returns the message of this thread's latest failed call. The string is valid until another call on it fails. */
const char *highwater_last_error(void);

typedef struct {
  uint64_t requested_bytes, allocated_bytes, reserved_bytes;
  uint64_t peak_requested_bytes, peak_allocated_bytes, peak_reserved_bytes;
} highwater_stats;

typedef struct {
  /* The last two are the totals of all rises and of all falls. */
  uint64_t current, peak, added, removed;
} highwater_counter;

typedef struct {
  highwater_counter blocks, requested_bytes, allocated_bytes, reserved_bytes;
  /* How often memory was taken from the driver and given back, how many requests had to give memory back or failed,
   * and how many failed. */
  uint64_t device_allocs, device_frees, retries, failures;
} highwater_counters;

/* Every field is 0 for a device that has served no request. */
void highwater_get_stats(int device, highwater_stats *stats);
void highwater_get_counters(int device, highwater_counters *counters);
/* Sets each peak to the current value. */
void highwater_reset_peaks(int device);
/* Sets the totals, and the last four counters, to 0. */
void highwater_reset_totals(int device);

/* Keeps each device's latest max_events events. Call it before the first request. If on_failure is not NULL, it is
 * called each time that memory runs out, with no lock held. */
void highwater_start_recording(size_t max_events, void (*on_failure)(void));
/* Writes those events as a recording for `highwater report`. Returns 0, or -1 on failure. */
int highwater_write_recording(const char *path);

/* For torch.cuda.memory.CUDAPluggableAllocator. These two throw C++ exceptions, which PyTorch raises in Python. The
 * library's other functions that begin with highwater_torch_ are for `highwater record` alone, and may change. */
void *highwater_torch_allocate(size_t bytes, int device, void *stream);
void highwater_torch_refuse_pool(void);

/* For cupy.cuda.CFunctionAllocator, on the default stream. CuPy ignores a NULL, so a failure is also printed. */
void *highwater_cupy_allocate(void *unused, size_t bytes, int device);
void highwater_cupy_free(void *unused, void *address, int device);

#ifdef __cplusplus
}
#endif

#endif
