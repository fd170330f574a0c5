#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include <dlfcn.h>
#include <link.h>

#include <lockstep/core/base/error.h>

namespace lockstep::cuda {

/// A shared library, found where the loader would find one that we link, and kept until the process ends.
/// Failures are `device` errors.
class LoadedLibrary {
 public:
  explicit LoadedLibrary(std::string soname)
      : soname_(std::move(soname)), handle_(dlopen(soname_.c_str(), RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ != nullptr) return;
    fail(Category::device, "{} cannot be loaded: {}\nAdd the folder that holds it to LD_LIBRARY_PATH.",
         soname_, dlerror());
  }

  template <class Function>
  Function* find(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) fail(Category::device, "{} has no function {}: {}", soname_, name, dlerror());
    return reinterpret_cast<Function*>(address);
  }

  /// Where it was found.
  std::filesystem::path folder() const {
    const link_map* loaded = nullptr;
    expect(dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&loaded)) == 0, "a loaded library has a path");
    return std::filesystem::path(loaded->l_name).parent_path();
  }

 private:
  std::string soname_;
  void* handle_;
};

}  // namespace lockstep::cuda
