"""Computes with CuPy on the allocator library, and records that: `with_cupy.py LIBRARY`."""

import ctypes
import json
import sys

import cupy
import numpy

library = ctypes.CDLL(sys.argv[1])
allocate = ctypes.cast(library.highwater_cupy_allocate, ctypes.c_void_p).value
free = ctypes.cast(library.highwater_cupy_free, ctypes.c_void_p).value
library.highwater_start_recording(ctypes.c_size_t(100_000), None)
cupy.cuda.set_allocator(cupy.cuda.CFunctionAllocator(0, allocate, free, library).malloc)

matrix = numpy.random.default_rng(0).random((1024, 1024))
on_card = cupy.asarray(matrix)
for _ in range(10):
    product = cupy.sort(on_card @ on_card.T, axis=1)
numpy.testing.assert_allclose(product.get(), numpy.sort(matrix @ matrix.T, axis=1), rtol=1e-9)
assert cupy.get_default_memory_pool().total_bytes() == 0

# The fourth field of `highwater_stats` is the peak of requested bytes.
stats = (ctypes.c_uint64 * 6)()
library.highwater_get_stats(0, stats)
assert stats[3] >= 3 * matrix.nbytes
assert library.highwater_write_recording(b"cupy.highwater") == 0
print(json.dumps({"peak_bytes": stats[3]}))
