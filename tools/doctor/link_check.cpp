#include <lockstep/compiler/plan/cost.h>
#include <lockstep/core/base/clock.h>
#include <lockstep/tools/doctor/link_check.h>

namespace lockstep {
namespace {

LinkCheck time_all_reduce(const World& world, const Backend& backend, const Collective& sum) {
  constexpr int kRounds = 7;
  Device& device = *backend.device;
  const Memory staged = device.allocate_staging(sum.bytes());
  const Memory memory = device.allocate(sum.bytes());
  const std::span numbers(reinterpret_cast<float*>(staged.get()), sum.count);
  const Event event = device.create_event();
  const auto finish = [&](Stream stream) {
    device.record(event, stream);
    poll_until([&] {
      backend.communicator->check();
      return device.reached(event);
    });
  };
  // Small whole numbers add up exactly in any order.
  const auto term = [](int rank, size_t index) {
    return static_cast<float>(rank % 5 + static_cast<int>(index % 7));
  };

  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    activity::begin("an all-reduce among all ranks");
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = term(world.rank(), i);
    device.copy(memory.get(), staged.get(), sum.bytes());
    finish(Stream::compute);
    world.barrier();
    const auto start = std::chrono::steady_clock::now();
    backend.communicator->start(sum, memory.get(), memory.get());
    finish(Stream::communication);
    times.push_back(
        std::ranges::max(world.all_gather_values(Seconds(std::chrono::steady_clock::now() - start).count())));
  }
  device.copy(staged.get(), memory.get(), sum.bytes());
  finish(Stream::compute);

  float first_sum = 0;
  for (int rank = 0; rank < world.size(); ++rank) first_sum += term(rank, 0);
  int wrong = 0;
  for (size_t i = 0; i < numbers.size(); ++i)
    wrong += numbers[i] == first_sum + static_cast<float>(world.size()) * term(0, i) ? 0 : 1;
  std::ranges::sort(times);
  const double median = times[kRounds / 2];
  return {sum.bytes(), median, bytes_exchanged(sum) / median,
          std::ranges::max(world.all_gather_values(wrong)) == 0};
}

}  // namespace

std::vector<LinkCheck> check_links(const World& world, const Backend& backend,
                                   const std::vector<size_t>& sizes) {
  const Group everyone{1, world.size()};
  activity::begin("connecting all ranks");
  backend.communicator->connect(everyone, /*takes_part=*/true);
  std::vector<LinkCheck> checks;
  checks.reserve(sizes.size());
  for (const size_t bytes : sizes)
    checks.push_back(time_all_reduce(world, backend,
                                     {.group = everyone, .count = narrow<int64_t>(bytes / sizeof(float))}));
  return checks;
}

}  // namespace lockstep
