#include <cerrno>
#include <cstring>
#include <fstream>
#include <utility>

#include <dnnl.h>
#include <omp.h>
#include <sys/mman.h>
#include <unistd.h>

#include <lockstep/core/base/clock.h>
#include <lockstep/kernels/cpu/device.h>

namespace lockstep::cpu {

std::string library_versions() {
  const dnnl_version_t& version = *dnnl_version();
  const char* bf16 = native_bf16_unit() == ProductUnit::amx ? " with AMX"
                     : has_native_bf16()                    ? " with BF16"
                                                            : "";
  return fmt::format("oneDNN {}.{}.{}, CPU kernels for {}{}", version.major, version.minor, version.patch,
                     instruction_set(), bf16);
}

CpuDevice::CpuDevice(int threads, const KernelTable<Context>& kernels, ProductUnit bf16_unit)
    : threads_(threads), kernels_(kernels), bf16_unit_(bf16_unit) {
  omp_set_num_threads(threads);
}

std::string CpuDevice::description() const {
  return fmt::format("CPU, {} thread{}", threads_, threads_ == 1 ? "" : "s");
}

std::optional<double> CpuDevice::peak_flops(DType precision) const {
  // A dot product does two multiply-adds in each lane. AMX does 512 a cycle, to AVX-512's 32.
  const int gain = precision != DType::bf16 || bf16_unit_ == ProductUnit::fma ? 1
                   : bf16_unit_ == ProductUnit::amx                           ? 16
                                                                              : 2;
  return gain * threads_ * measure_peak_flops();
}

size_t CpuDevice::bytes_in_use() const {
  size_t mapped_pages = 0;
  size_t resident_pages = 0;
  std::ifstream("/proc/self/statm") >> mapped_pages >> resident_pages;
  return resident_pages * static_cast<size_t>(sysconf(_SC_PAGESIZE));
}

Memory CpuDevice::allocate(size_t bytes) {
  bytes = std::max<size_t>(bytes, 1);
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED)
    fail(Category::memory, "the host refuses {} bytes: {}", bytes, std::strerror(errno));
  madvise(pages, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(pages), [bytes](std::byte* start) { munmap(start, bytes); }};
}

void CpuDevice::copy(void* to, const void* from, size_t bytes) {
  std::memcpy(to, from, bytes);
}

Kernel CpuDevice::compile(const Op& op, const Signature& signature) {
  Context context{threads_, bf16_unit_};
  return [this, kernel = kernels_.compile(op, signature, context)](const KernelArgs& args) {
    if (!std::exchange(was_just_polled_, false)) advance_transfers();
    kernel(args);
  };
}

void CpuDevice::enqueue_transfer(std::function<bool()> advance) {
  transfers_.push_back(std::move(advance));
  advance_transfers();
}

void CpuDevice::advance_transfers() {
  while (!transfers_.empty() && transfers_.front()()) {
    transfers_.pop_front();
    ++finished_transfers_;
  }
}

Event CpuDevice::create_event() {
  events_.emplace_back();
  return static_cast<Event>(events_.size() - 1);
}

Event CpuDevice::create_timed_event() {
  const Event event = create_event();
  record_of(event).is_timed = true;
  return event;
}

void CpuDevice::record(Event event, Stream stream) {
  if (record_of(event).is_timed) {
    const auto note_time = [this, event] {
      record_of(event).time = std::chrono::steady_clock::now();
      return true;
    };
    if (stream != Stream::communication || transfers_.empty()) {
      note_time();
    } else {
      transfers_.emplace_back(note_time);
    }
  }
  record_of(event).transfers = stream != Stream::communication ? 0 : finished_transfers_ + transfers_.size();
}

double CpuDevice::seconds_between(Event start, Event stop) {
  return std::chrono::duration<double>(record_of(stop).time - record_of(start).time).count();
}

void CpuDevice::wait(Stream stream, Event event) {
  // Transfers have nothing to wait for: all other work is done by the time that it is recorded.
  if (stream == Stream::communication) return;
  poll_until([&] { return reached(event); });
}

bool CpuDevice::reached(Event event) {
  advance_transfers();
  was_just_polled_ = true;
  return finished_transfers_ >= record_of(event).transfers;
}

}  // namespace lockstep::cpu
