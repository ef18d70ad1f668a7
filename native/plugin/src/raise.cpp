// PyTorch takes a null result for a tensor at address 0, so a failure must reach it as an exception.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <typeinfo>

namespace {
struct SourceLocation {
  const char* function;
  const char* file;
  uint32_t line;
};

// Several times the size of c10::Error, to which OutOfMemoryError adds no field.
constexpr size_t kErrorBytes = 4096;

// Programs, and PyTorch's search for a convolution, catch this type alone. It is built from the loaded library's own
// symbols, so that this file needs no PyTorch to compile. It returns if any of them is missing.
void raise_out_of_memory(const char* message) {
  void* c10 = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!c10) return;
  void* type = dlsym(c10, "_ZTIN3c1016OutOfMemoryErrorE");
  void* construct = dlsym(c10, "_ZN3c105ErrorC1ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE");
  dlclose(c10);
  if (!type || !construct) return;
  void* error = abi::__cxa_allocate_exception(kErrorBytes);
  reinterpret_cast<void (*)(void*, SourceLocation, std::string)>(construct)(error, {"allocate", "highwater", 0}, message);
  abi::__cxa_throw(error, static_cast<std::type_info*>(type), [](void* it) { static_cast<std::exception*>(it)->~exception(); });
}
}  // namespace

extern "C" [[noreturn]] void highwater_raise(const char* message, bool is_out_of_memory) {
  if (is_out_of_memory) raise_out_of_memory(message);
  throw std::runtime_error(message);
}
