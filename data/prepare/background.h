#pragma once

#include <functional>
#include <future>
#include <utility>

namespace lockstep {

/// Has one batch encoded on another thread, while this one stores the batch before and reads the next.
class BackgroundBatch {
 public:
  /// `encode()` runs on the other thread. A later call passes its result to `store`, on this one.
  template <class Encode, class Store>
  void start(Encode encode, Store store) {
    const Storing earlier = wait();
    running_ =
        std::async(std::launch::async, [encode = std::move(encode), store = std::move(store)]() mutable {
          return Storing(std::bind_front(std::move(store), encode()));
        });
    earlier();
  }

  void finish() { wait()(); }

 private:
  using Storing = std::function<void()>;

  Storing wait() {
    return running_.valid() ? running_.get() : [] {};
  }

  std::future<Storing> running_;
};

}  // namespace lockstep
