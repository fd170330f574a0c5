#include <algorithm>
#include <regex>

#include <lockstep/core/base/log.h>
#include <lockstep/data/files/file.h>
#include <lockstep/train/branch.h>
#include <lockstep/train/start.h>

namespace lockstep {
namespace {

// A checkpoint has them as Dataset::mixture describes them.
std::vector<MixedSource> sources_of(const RunIdentity& run) {
  const std::optional<std::string> text = run.find("data.mixture");
  if (!text) return {{.samples = run.train_data.samples}};
  const std::regex source(R"(\((\d{1,18}) samples?\) at (\d{1,18})/\d+)");
  std::vector<MixedSource> sources;
  for (std::sregex_iterator found(text->begin(), text->end(), source), end; found != end; ++found)
    sources.push_back({.samples = std::stoll(found->str(1)), .share = std::stoll(found->str(2))});
  return sources;
}

// A source is known by its samples, whatever it is called.
void carry_over_sources(const RunIdentity& trunk, const RunIdentity& now, TrainState& state) {
  const std::vector<MixedSource> known = sources_of(trunk);
  const OrderOrigin reached = MixtureOrder(known, 0, false, state.origin).state_at(state.position);
  OrderOrigin origin{state.position};
  int64_t free_lane = std::ranges::max(reached.sources, {}, &OrderOrigin::Source::lane).lane + 1;
  std::vector<bool> is_taken(known.size());
  bool is_unchanged = known.size() == now.train_sources.size();
  for (size_t i = 0; i < now.train_sources.size(); ++i) {
    const MixedSource& source = now.train_sources[i];
    size_t twin = 0;
    while (twin < known.size() && (is_taken[twin] || known[twin].samples != source.samples ||
                                   !std::ranges::equal(trunk.train_data.probes_of(twin, known),
                                                       now.train_data.probes_of(i, now.train_sources))))
      ++twin;
    is_unchanged = is_unchanged && twin == i && known[twin].share == source.share;
    if (twin < known.size()) {
      is_taken[twin] = true;
      origin.sources.push_back(reached.sources[twin]);
      continue;
    }
    origin.sources.push_back({.lane = free_lane++});
    notice(fmt::format("the trunk did not have the samples of {}, so they start from their beginning",
                       source.name.empty() ? "data.train" : source.name));
  }
  if (!is_unchanged) state.origin = origin;
  if (!is_unchanged || trunk.find("train.batch_size") != now.find("train.batch_size") ||
      trunk.find("loss.type") != now.find("loss.type"))
    state.spikes = {};
}

}  // namespace

Checkpoint open_trunk(const Config& config, const World& world) {
  const std::filesystem::path output = resolved_path(config.output);
  const std::filesystem::path from = resolved_path(*config.train.from);
  const Settings train = config.settings.section("train");
  if (*from.lexically_relative(output).begin() != "..")
    train.refuse("from", "a branch needs an output of its own. `lockstep rewind` takes a run itself back");
  return open_checkpoint(*config.train.from, world);
}

void adopt_trunk(Checkpoint& trunk, Experiment& experiment, const RunIdentity& identity) {
  Config& config = experiment.config;
  const RunIdentity& saved = trunk.manifest.identity;
  TrainState& state = trunk.manifest.train_state;
  adopt_precision(trunk, config);
  const std::string length = config.train.steps ? "steps" : "epochs";
  if (const auto decay_steps = saved.find("schedule.decay_steps");
      decay_steps && !experiment.decay_steps_is_given &&
      saved.find("train." + length) == identity.find("train." + length) &&
      saved.find("train.batch_size") == identity.find("train.batch_size")) {
    config.resolve_decay_steps(std::stoll(*decay_steps));
    experiment.decay_steps_is_given = true;
  }
  check_can_branch(saved, identity.with_config(config), config.settings.notes(), trunk.path.string());
  carry_over_sources(saved, identity, state);
  state.branch_step = state.step;
  state.is_interim = false;
  if (saved.eval_data != identity.eval_data) state.eval_loss.reset();
  count_steps_from(state, experiment);
  if (experiment.steps <= state.step) {
    config.settings.section("train").refuse(
        length,
        fmt::format("a branch counts on from its trunk, and {} has come that far", trunk.path.string()));
  }
  if (!experiment.decay_steps_is_given) config.resolve_decay_steps(experiment.steps);
}

}  // namespace lockstep
