#include <cstdlib>
#include <variant>

#include <lockstep/core/base/log.h>
#include <lockstep/core/settings/yaml.h>
#include <lockstep/distributed/health/deadline.h>
#include <lockstep/launch/rank/backend.h>
#include <lockstep/launch/rank/job.h>
#include <lockstep/tools/predict/predictions.h>
#include <lockstep/train/connect.h>

namespace lockstep {
namespace {

using namespace std::chrono_literals;

/// What a rank does with the config, once all have the same one.
using Work = std::function<int(Run&, Config, StopTriggers)>;

// The timeout is needed before the ranks can reach each other, but an error can be reported once only after
// that.
std::variant<Config, Error> try_to_read(const std::function<Config()>& read) {
  try {
    return read();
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

int run_connected(std::variant<Config, Error> read, const Work& work, StopTriggers triggers,
                  const World& world, Watchdog& watchdog) {
  Run run(world, watchdog, open_backend);
  try {
    if (const Error* error = std::get_if<Error>(&read)) throw Error(*error);
    Config config = std::get<Config>(std::move(read));
    require_same_on_all_ranks(
        world, fmt::format("version {}\n{}", LOCKSTEP_VERSION, RunIdentity().with_config(config).describe()));
    const int exit_code = work(run, std::move(config), std::move(triggers));
    world.barrier();  // a launcher kills the other ranks as soon as one exits with 75
    return exit_code;
  } catch (const std::exception&) {
    Error error = Error::from_current_exception();
    error.recoverable = run.can_recover_from(error);
    watchdog.fail(error);
  }
}

int run_job(const std::function<Config()>& read_it, const Work& work, StopTriggers triggers = {}) {
  std::variant<Config, Error> read = try_to_read(read_it);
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

  const int exit_code = run_connected(std::move(read), work, std::move(triggers), world, watchdog);
  deadline.emplace(30s, [=] { std::_Exit(exit_code); });
  return exit_code;
}

std::function<Config()> reader_of(const ConfigSource& source, Purpose purpose) {
  return [=] { return read_config(load_yaml(source.file, source.overrides), purpose); };
}

/// For work that has no way to stop early.
Work to_its_end(std::function<void(Run&, Config)> work) {
  return [work = std::move(work)](Run& run, Config config, const StopTriggers& /*triggers*/) {
    work(run, std::move(config));
    return 0;
  };
}

}  // namespace

int run_train_job(const ConfigSource& source) {
  const auto train = [](Run& run, Config config, StopTriggers triggers) {
    return run.train(std::move(config), std::move(triggers)) ? kStoppedExitCode : 0;
  };
  return run_job(reader_of(source, Purpose::train), train, {.signalled = &catch_stop_signals()});
}

int run_eval_job(const ConfigSource& source) {
  return run_job(reader_of(source, Purpose::evaluate), to_its_end([](Run& run, Config config) {
                   print_line(to_json(run.evaluate(std::move(config)), std::nullopt));
                 }));
}

int run_predict_job(const ConfigSource& source, const std::string& output) {
  return run_job(reader_of(source, Purpose::predict), to_its_end([&](Run& run, Config config) {
                   write_predictions(run, std::move(config), output);
                 }));
}

int run_embed_job(const EmbedRequest& request) {
  return run_job([&] { return request.config(); }, to_its_end([&](Run& run, Config config) {
                   write_embeddings(run, std::move(config), request);
                 }));
}

int run_doctor_job(DeviceChoice device) {
  return run_job([=] { return Config{.device = device, .faults = {.timeout = 2min}}; }, to_its_end(examine));
}

}  // namespace lockstep
