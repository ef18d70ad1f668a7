// Handles PyTorch's C++ objects, without PyTorch's headers.
#include <dlfcn.h>
#ifdef __GLIBC__
#include <link.h>
#endif

#include <algorithm>
#include <functional>

struct CUstream_st;
// Tells whether a request on a stream belongs to a private pool.
using StreamFilter = std::function<bool(CUstream_st*)>;

extern "C" StreamFilter* highwater_copy_filter(const StreamFilter* filter) { return new StreamFilter(*filter); }

extern "C" void highwater_delete_filter(StreamFilter* filter) { delete filter; }

// Returns 1 or 0, or -1 if the filter fails, as it does once CUDA has had an error.
extern "C" int highwater_call_filter(const StreamFilter* filter, CUstream_st* stream) {
  try {
    return (*filter)(stream);
  } catch (const std::exception&) {
    return -1;
  }
}

// Overrides a virtual method of the current allocator, which must be a CUDAPluggableAllocator, by giving that object
// its own copy of the class's table. The method is found by its address, since its position differs between versions.
extern "C" bool highwater_override_method([[maybe_unused]] const char* method_symbol,
                                          [[maybe_unused]] void* replacement) {
#ifdef __GLIBC__
  void* library = dlopen("libtorch_python.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return false;
  auto* allocator = static_cast<void****>(dlsym(library, "_ZN3c104cuda20CUDACachingAllocator9allocatorE"));
  auto* table = static_cast<void**>(dlsym(library, "_ZTVN5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocatorE"));
  void* method = dlsym(library, method_symbol);
  dlclose(library);

  Dl_info info;
  ElfW(Sym)* symbol = nullptr;
  if (!allocator || !table || !method) return false;
  if (!dladdr1(table, &info, reinterpret_cast<void**>(&symbol), RTLD_DL_SYMENT) || !symbol) return false;
  void** table_end = table + symbol->st_size / sizeof(void*);
  // An object begins with a pointer into its table.
  void**& object_table = **allocator;
  if (object_table < table || object_table >= table_end) return false;
  if (std::find(table, table_end, method) == table_end) return false;

  // The copy is never freed, since the allocator lives as long as the process.
  void** copy = new void*[table_end - table];
  std::replace_copy(table, table_end, copy, method, replacement);
  object_table = copy + (object_table - table);
  return true;
#else
  return false;
#endif
}
