#include <cstdlib>
#include <variant>

#include <lockstep/core/log.h>
#include <lockstep/launch/job.h>
#include <lockstep/launch/rank_job.h>
#include <lockstep/launch/same_on_all_ranks.h>
#include <lockstep/launch/stop_signals.h>
#include <lockstep/train/yaml.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

// The timeout is needed before the ranks can reach each other, but an error can be reported once only after
// that.
std::variant<Config, Error> try_to_read(const ConfigSource& source, Purpose purpose) {
  try {
    return read_config(load_yaml(source.file, source.overrides), purpose);
  } catch (const std::exception&) {
    return Error::from_current_exception();
  }
}

void give_up_connecting(Seconds waited) {
  announce_error(
      Error(Category::distributed,
            fmt::format(
                "not all ranks have joined after {:g} s\nCheck that every host can start the program and "
                "reach the others.",
                waited.count()))
          .report());
  std::_Exit(static_cast<int>(Category::distributed));
}

int run_connected(std::variant<Config, Error> read, Purpose purpose, StopTriggers triggers,
                  const World& world, Watchdog& watchdog) {
  RankJob job(world, watchdog);
  try {
    if (const Error* error = std::get_if<Error>(&read)) throw Error(*error);
    Config config = std::get<Config>(std::move(read));
    require_same_on_all_ranks(
        world, fmt::format("version {}\n{}", LOCKSTEP_VERSION, RunIdentity().with_config(config).describe()));
    const int exit_code = purpose == Purpose::train ? job.train(std::move(config), std::move(triggers))
                                                    : job.evaluate(std::move(config));
    world.barrier();  // a launcher kills the other ranks as soon as one exits with 75
    return exit_code;
  } catch (const std::exception&) {
    Error error = Error::from_current_exception();
    error.recoverable = job.can_recover_from(error);
    watchdog.fail(error);
  }
}

}  // namespace

int run_job(const ConfigSource& source, Purpose purpose) {
  StopTriggers triggers;
  if (purpose == Purpose::train) triggers.signalled = &catch_stop_signals();
  std::variant<Config, Error> read = try_to_read(source, purpose);
  const Config* config = std::get_if<Config>(&read);
  const Seconds timeout = config != nullptr ? config->faults.timeout : FaultConfig().timeout;
  if (config != nullptr && config->train.time_limit) {
    triggers.time_limit = StopTriggers::Clock::now() +
                          std::chrono::ceil<StopTriggers::Clock::duration>(*config->train.time_limit);
  }

  // The watchdog needs MPI, so MPI's own start and end have deadlines of their own.
  const Seconds time_to_connect = std::max<Seconds>(timeout, 60s);
  std::optional<Deadline> deadline(std::in_place, time_to_connect,
                                   [=] { give_up_connecting(time_to_connect); });
  const World world;
  if (!world.is_first()) silence_log();
  Watchdog watchdog(world, timeout);
  deadline.reset();

  const int exit_code = run_connected(std::move(read), purpose, std::move(triggers), world, watchdog);
  deadline.emplace(30s, [=] { std::_Exit(exit_code); });
  return exit_code;
}

}  // namespace lockstep
