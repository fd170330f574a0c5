#include <fstream>

#include <xxhash.h>

#include <lockstep/core/base/log.h>
#include <lockstep/data/files/file.h>
#include <lockstep/train/routes/route_check.h>
#include <lockstep/train/routes/route_trial.h>
#include <lockstep/train/run/folder.h>
#include <lockstep/train/run/route_record.h>

namespace lockstep {
namespace {

std::set<std::string> distinct_among_ranks(const World& world, std::string_view own) {
  const std::vector<std::string> all = world.all_gather(own);
  return {all.begin(), all.end()};
}

std::string hash_of_all_calls(const World& world, const std::vector<RouteCall>& calls) {
  const auto hash = [](std::string_view text) {
    return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
  };
  std::string own;
  for (const RouteCall& call : calls) own += call.family + to_string(call.signature.inputs[0].shape);
  std::string all;
  for (const std::string& each : distinct_among_ranks(world, hash(own))) all += each;
  return hash(all);
}

std::optional<RouteRecord> read_route_record(const World& world, const std::filesystem::path& file) {
  std::string text;
  if (std::ifstream stream; world.is_first()) {
    stream.open(file);
    std::getline(stream, text, '\0');
  }
  return RouteRecord::parse(world.broadcast(text));
}

/// What this rank finds. A route that fails is turned off at once, and the one that takes its place is tried.
RouteRecord try_on_this_rank(const std::vector<RouteCall>& calls, RouteTrials& trials, RouteSwitch& routes,
                             const World& world) {
  RouteRecord found;
  const std::string where = world.size() > 1 ? fmt::format("rank {}, ", world.rank()) : "";
  for (const RouteCall& call : calls) {
    while (const std::optional<RouteFailure> failure = trials.run(call)) {
      routes.allowed.remove(failure->route);
      found.replaced[failure->route] = fmt::format("{}{}: {}", where, call.description(), failure->reason);
      if (!failure->broke_the_gpu) continue;
      found.broken_rank = world.rank();
      return found;
    }
  }
  found.passed = trials.passed();
  return found;
}

/// A route that another rank loses changes what this one runs, so the ranks go on until none loses one.
void try_on_all_ranks(const std::vector<RouteCall>& calls, const World& world, const Backend& backend,
                      RouteRecord& record) {
  RouteTrials trials(*backend.device, *backend.routes);
  for (bool is_settled = false; !is_settled && !record.broken_rank;) {
    is_settled = true;
    const RouteRecord own = try_on_this_rank(calls, trials, *backend.routes, world);
    for (const std::string& text : world.all_gather(own.text())) {
      const RouteRecord theirs = RouteRecord::parse(text).value();
      is_settled = is_settled && theirs.replaced.empty();
      if (!record.broken_rank) record.broken_rank = theirs.broken_rank;
      record.passed.insert(theirs.passed.begin(), theirs.passed.end());
      record.replaced.insert(theirs.replaced.begin(), theirs.replaced.end());
    }
    for (const auto& [route, reason] : record.replaced) {
      backend.routes->allowed.remove(route);
      record.passed.erase(route);
    }
  }
}

[[noreturn]] void fail_for_broken_gpu(const RouteRecord& record, bool is_recorded) {
  Error error(Category::device, "the GPU failed while its fast routes were checked");
  for (const auto& [route, reason] : record.replaced)
    error.message += fmt::format("\nIn {}: {}", title_of(route), reason);
  if (is_recorded) error.message += "\nStart the job again: it will do without that route.";
  error.recoverable = is_recorded;
  throw error;
}

}  // namespace

void check_routes(const Program& program, const World& world, const Backend& backend,
                  const std::filesystem::path& run_folder, bool writes) {
  if (backend.routes == nullptr) return;
  const std::filesystem::path file =
      run_folder.empty() ? run_folder : RunFolder(run_folder, /*writes=*/false).routes();
  const std::vector<RouteCall> calls = calls_to_check(program);
  const std::string hash = hash_of_all_calls(world, calls);
  const RouteSet allowed_before = backend.routes->allowed;

  RouteRecord record{.hardware = distinct_among_ranks(world, backend.gpu_and_versions)};
  const std::optional<RouteRecord> earlier = read_route_record(world, file);
  const bool has_met = earlier && earlier->hardware == record.hardware;
  if (has_met) record.replaced = earlier->replaced;
  for (const auto& [route, reason] : record.replaced) backend.routes->allowed.remove(route);

  if (!has_met || earlier->calls != hash) {
    try_on_all_ranks(calls, world, backend, record);
    if (!record.broken_rank) record.calls = hash;
    if (writes && world.is_first()) write_file_atomically(file, record.text());
  }
  if (record.broken_rank) {
    world.barrier();  // the record is written before the job ends
    if (record.broken_rank == world.rank()) fail_for_broken_gpu(record, writes);
    world.barrier();  // which that rank never joins
  }
  for (const auto& [route, reason] : record.replaced) {
    if (!allowed_before.has(route)) continue;
    const bool is_old = has_met && earlier->replaced.contains(route);
    notice(fmt::format("{} failed its check, so slower kernels take its place: {}{}", title_of(route), reason,
                       is_old ? fmt::format(". To check it again, delete {}", file.string()) : ""));
  }
}

}  // namespace lockstep
