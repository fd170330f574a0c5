#pragma once

#include <map>
#include <memory>

#include "emulator/gpu/state.h"

namespace lockstep::emulator {

/// The live objects behind one of a library's opaque handle types. Any other handle is refused as `invalid`.
template <class Handle, class Object, auto invalid>
class Handles {
 public:
  static Handle create(Object object) {
    auto owned = std::make_unique<Object>(std::move(object));
    const auto handle = reinterpret_cast<Handle>(owned.get());
    live().emplace(handle, std::move(owned));
    return handle;
  }

  static Object& get(Handle handle) {
    const auto found = live().find(handle);
    require(found != live().end(), invalid, "a handle was never created, or has been destroyed");
    return *found->second;
  }

  static void destroy(Handle handle) {
    get(handle);
    live().erase(handle);
  }

 private:
  static auto& live() {
    static auto* const objects = new std::map<Handle, std::unique_ptr<Object>>;
    return *objects;
  }
};

}  // namespace lockstep::emulator
