// What libFuzzer calls. LOCKSTEP_FUZZ_TARGET names the target; without it, the program lists them all.

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "awkward_words.h"
#include "targets.h"

namespace {

lockstep::FuzzTarget chosen_target;

void write_seeds(const std::filesystem::path& corpus, std::string_view kind,
                 const std::vector<std::string>& seeds) {
  for (size_t i = 0; i < seeds.size(); ++i) {
    std::ofstream(corpus / fmt::format("{}-{}", kind, i), std::ios::binary) << seeds[i];
  }
}

}  // namespace

/// If the first argument is a folder, it is the corpus and gets the target's seeds.
extern "C" int LLVMFuzzerInitialize(int* count, char*** arguments) {
  const char* name = std::getenv("LOCKSTEP_FUZZ_TARGET");
  for (const lockstep::FuzzTarget& target : lockstep::fuzz_targets()) {
    if (name == nullptr) {
      fmt::print("{}\n", target.name);
    } else if (target.name == name) {
      chosen_target = target;
    }
  }
  if (name == nullptr) std::exit(0);
  lockstep::expect(chosen_target.read != nullptr, "LOCKSTEP_FUZZ_TARGET names a target");
  if (*count > 1 && std::filesystem::is_directory((*arguments)[1])) {
    write_seeds((*arguments)[1], "valid", chosen_target.valid);
    write_seeds((*arguments)[1], "invalid", chosen_target.invalid);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  chosen_target.accepts({reinterpret_cast<const char*>(bytes), size});
  return 0;
}

// Weak, so that this file also links into the ordinary test.
extern "C" [[gnu::weak]] size_t LLVMFuzzerMutate(uint8_t* bytes, size_t size, size_t capacity);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* bytes, size_t size, size_t capacity, unsigned seed) {
  std::minstd_rand random(seed);
  if (random() % 2 == 0) return LLVMFuzzerMutate(bytes, size, capacity);
  char* text = reinterpret_cast<char*>(bytes);
  return lockstep::with_awkward_word({text, size}, random).copy(text, capacity);
}
