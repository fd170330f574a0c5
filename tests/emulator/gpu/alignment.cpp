// Kernels are compiled with -fsanitize=alignment. This takes the place of the sanitizer's runtime library,
// and turns its report into the error that a GPU raises.

#include <cstdint>

#include <fmt/format.h>

#include "emulator/gpu/threads.h"

namespace {

/// The records that GCC and Clang emit for each checked access.
struct CheckedType {
  uint16_t kind;
  uint16_t info;
  char name[1];  // runs on to its terminator
};

struct CheckedAccess {
  const char* file;
  uint32_t line;
  uint32_t column;
  const CheckedType* type;
  uint8_t log2_alignment;
};

}  // namespace

extern "C" [[noreturn]] void __ubsan_handle_type_mismatch_v1_abort(const CheckedAccess* access,
                                                                   const void* address) {
  lockstep::emulator::stop_misaligned(fmt::format(
      "makes a misaligned access at {}:{}: {} needs {}-byte alignment, and is at {}", access->file,
      access->line, static_cast<const char*>(access->type->name), 1 << access->log2_alignment, address));
}
