// PyTorch treats a null result as a tensor at address 0, so a failure must reach it as an exception.
#include <cxxabi.h>
#include <dlfcn.h>

#include <cstdint>
#include <stdexcept>
#include <typeinfo>

namespace {
// The type information of c10::OutOfMemoryError.
constexpr char kErrorTypeSymbol[] = "_ZTIN3c1016OutOfMemoryErrorE";
// c10::detail::torchCheckFail, which throws a c10::Error. It takes no std::string, so it is the same in both C++ ABIs.
constexpr char kThrowErrorSymbol[] = "_ZN3c106detail14torchCheckFailEPKcS2_jS2_";
using ThrowError = void (*)(const char* function, const char* file, uint32_t line, const char* message);

// The Itanium C++ ABI begins an exception's header, and a thread's record of its exceptions, with these fields.
struct ExceptionHeader {
  std::type_info* type;
};
struct ThreadExceptions {
  ExceptionHeader* caught;
};

// Throws c10::OutOfMemoryError, the type that programs and PyTorch's convolution search catch when memory runs out.
// PyTorch has no function that throws it with a given message. It is a c10::Error with nothing added, though, so
// PyTorch builds one of those, and only its type is changed here. If PyTorch is not loaded, the function returns.
void raise_out_of_memory(const char* message) {
  void* library = dlopen("libc10_cuda.so", RTLD_LAZY | RTLD_NOLOAD);
  if (!library) return;
  auto* type = static_cast<std::type_info*>(dlsym(library, kErrorTypeSymbol));
  auto throw_error = reinterpret_cast<ThrowError>(dlsym(library, kThrowErrorSymbol));
  dlclose(library);
  if (!type || !throw_error) return;

  try {
    throw_error("allocate", "highwater", 0, message);
  } catch (const std::exception&) {
    ExceptionHeader* header = reinterpret_cast<ThreadExceptions*>(abi::__cxa_get_globals())->caught;
    // A runtime with another layout keeps the plain error.
    if (header->type == abi::__cxa_current_exception_type()) header->type = type;
    throw;
  }
}
}  // namespace

extern "C" [[noreturn]] void highwater_raise(const char* message, bool is_out_of_memory) {
  if (is_out_of_memory) raise_out_of_memory(message);
  throw std::runtime_error(message);
}
