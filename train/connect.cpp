#include <set>
#include <sstream>

#include <lockstep/core/base/clock.h>
#include <lockstep/train/connect.h>

namespace lockstep {
namespace {

/// A collective without its size: the group, the kind and the ends of a transfer.
using LinkUse = std::tuple<Group, Collective::Kind, int, int>;

std::set<LinkUse> link_uses(const Program& program) {
  std::set<LinkUse> uses;
  for (const Section& section : program.sections) {
    for (const Instruction& instruction : section.instructions) {
      if (const std::optional<Collective> collective = instruction.collective())
        uses.emplace(collective->group, collective->kind, collective->from, collective->to);
    }
  }
  return uses;
}

void use_links_once(const World& world, const Program& program, const Backend& backend) {
  constexpr int64_t kCount = 64;
  Device& device = *backend.device;
  const size_t bytes = kCount * sizeof(float) * world.size();
  const Memory buffer = device.allocate(2 * bytes);
  const Event event = device.create_event();
  device.record(event, Stream::compute);
  device.wait(Stream::communication, event);
  // All ranks go in one order, so they cannot wait for each other in a circle.
  for (const auto& [group, kind, from, to] : link_uses(program)) {
    backend.communicator->start({kind, group, DType::f32, kCount, from, to}, buffer.get(),
                                buffer.get() + bytes);
    device.record(event, Stream::communication);
    poll_until([&] {
      backend.communicator->check();
      return device.reached(event);
    });
  }
}

}  // namespace

void connect_groups(const World& world, const Program& program, Communicator& communicator) {
  std::set<Group> own;
  for (const LinkUse& use : link_uses(program)) own.insert(std::get<Group>(use));
  // All ranks go through all groups in ascending order.
  for (auto next = own.begin();;) {
    constexpr Group kNone{INT32_MAX};
    const Group wanted = next != own.end() ? *next : kNone;
    const Group least = std::ranges::min(world.all_gather_values(wanted));
    if (least == kNone) return;
    communicator.connect(least, least == wanted);
    if (least == wanted) ++next;
  }
}

void warm_up_links(const World& world, const Program& program, Backend& backend) {
  if (!backend.communicator || backend.device->target().kind != DeviceKind::cuda) return;
  activity::begin("connecting to the other ranks");
  const size_t total = backend.free_gpu_bytes + backend.device->bytes_in_use();
  connect_groups(world, program, *backend.communicator);
  use_links_once(world, program, backend);
  backend.free_gpu_bytes = total - std::min(total, backend.device->bytes_in_use());
}

void require_same_on_all_ranks(const World& world, const std::string& text) {
  const std::string first = world.broadcast(text);
  if (first != text) {
    std::istringstream theirs(first);
    std::istringstream ours(text);
    std::string their_line;
    std::string our_line;
    while (their_line == our_line && (theirs || ours)) {
      if (!std::getline(theirs, their_line)) their_line = "nothing more";
      if (!std::getline(ours, our_line)) our_line = "nothing more";
    }
    fail(Category::config,
         "ranks differ in their config, data or version\nrank 0 on {} has {}\nrank {} on {} has {}\n"
         "Every host needs the same program, files and command line.",
         world.hosts()[0], their_line, world.rank(), world.hosts()[world.rank()], our_line);
  }
  world.barrier();
}

}  // namespace lockstep
