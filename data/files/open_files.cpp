#include <algorithm>

#include <lockstep/core/base/descriptors.h>
#include <lockstep/core/base/error.h>
#include <lockstep/data/files/open_files.h>

namespace lockstep {

void OpenQueue::make_room(std::function<void()> close) {
  while (std::ssize(closers_) >= limit_) {
    closers_.front()();
    closers_.pop_front();
  }
  closers_.push_back(std::move(close));
}

PlainFile::PlainFile(std::string path, OpenQueue& queue)
    : path_(std::move(path)), size_(InputFile(path_).size()), queue_(queue) {}

void PlainFile::check_size(const InputFile& file) const {
  if (file.size() == size_) return;
  fail(Category::data, "{} changed while in use: it had {} bytes and now has {}", path_, size_, file.size());
}

void PlainFile::read(int64_t offset, std::span<std::byte> bytes) {
  if (!open_) {
    queue_.make_room([this] { open_.reset(); });
    open_.emplace(path_);
  }
  check_size(*open_);
  open_->read(offset, bytes);
}

int64_t reserve_descriptors(int64_t wanted) {
  return std::min(wanted, allow_all_descriptors() / 4);
}

}  // namespace lockstep
