/* Highwater's CUDA allocator, as libhighwater_allocator.so.
 *
 * Every function may be called from any thread. A device is an ordinal, opened on first use. A stream is a CUstream of
 * the device's primary context, which must not be destroyed while the library is in use; cudaStreamPerThread is refused.
 */
#ifndef HIGHWATER_ALLOCATOR_H
#define HIGHWATER_ALLOCATOR_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Memory for work on a stream, aligned to 256 bytes. NULL for 0 bytes, or on failure. */
void *highwater_allocate(size_t bytes, int device, void *stream);
/* Only the address counts. NULL is ignored. */
void highwater_free(void *address, size_t bytes, int device, void *stream);
/* Once the block is freed, it is not used again until this stream has done the work that it has then. */
void highwater_record_stream(void *address, void *stream);
/* Waits for those streams, and gives all unused memory back to the driver. */
void highwater_empty_cache(void);
/* Why this thread's latest failed call failed. It is valid until the next one fails. */
const char *highwater_last_error(void);

typedef struct {
  uint64_t requested_bytes, allocated_bytes, reserved_bytes;
  uint64_t peak_requested_bytes, peak_allocated_bytes, peak_reserved_bytes;
} highwater_stats;

/* All 0 for a device that has served no request. */
void highwater_get_stats(int device, highwater_stats *stats);
void highwater_reset_peaks(int device);

/* Keeps each device's latest events. Call it before the first request. on_failure, if it is not NULL, is called with no
 * lock held each time that memory runs out. */
void highwater_start_recording(size_t most_events, void (*on_failure)(void));
/* Writes those events as a recording for `highwater report`. Gives 0, or -1 on failure. */
int highwater_write_recording(const char *path);

/* For torch.cuda.memory.CUDAPluggableAllocator. These two throw C++ exceptions, which PyTorch raises in Python. */
void *highwater_torch_allocate(size_t bytes, int device, void *stream);
void highwater_torch_refuse_pool(void);

/* For cupy.cuda.CFunctionAllocator, on the default stream. CuPy ignores a NULL, so a failure is also printed. */
void *highwater_cupy_allocate(void *unused, size_t bytes, int device);
void highwater_cupy_free(void *unused, void *address, int device);

#ifdef __cplusplus
}
#endif

#endif
