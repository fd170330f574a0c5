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

// A source is known by its samples, whatever it is called. Returns whether the mixture is the trunk's.
bool carry_over_sources(const RunIdentity& trunk, const RunIdentity& now, TrainState& state) {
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
  return is_unchanged;
}

bool have_same_loss(const RunIdentity& trunk, const RunIdentity& now) {
  const auto keys_of = [](const RunIdentity& run) {
    return std::vector(run.config.lower_bound("loss."), run.config.lower_bound("loss/"));
  };
  return keys_of(trunk) == keys_of(now);
}

// By default a reference is the model that the run started from, which here could mean two.
void check_reference(const RunIdentity& trunk, const RunIdentity& now, const Config& config) {
  const auto has_reference = [](const RunIdentity& run) {
    return run.find("loss.type") == "dpo" || run.find("loss.type") == "ipo";
  };
  if (has_reference(now) && !has_reference(trunk) && !now.find("loss.reference"))
    config.loss.refuse_missing("reference", "In a branch it could be model.from, or an export of the trunk.");
}

}  // namespace

std::optional<Checkpoint> open_trunk(const Config& config, const std::optional<Checkpoint>& own,
                                     const World& world) {
  if (!config.train.from) return std::nullopt;
  const std::filesystem::path from = resolved_path(*config.train.from);
  const Settings train = config.settings.section("train");
  const int64_t step = own ? own->manifest.train_state.branch_step : 0;
  if (*from.lexically_relative(resolved_path(config.output)).begin() != ".." ||
      (own && step == 0 && !own->manifest.identity.find("train.from")))
    train.refuse("from", "a branch needs an output of its own. `lockstep rewind` takes a run itself back");
  if (!own) return open_checkpoint(*config.train.from, world);
  const std::string name = (from / "").parent_path().filename();
  if (std::regex_match(name, std::regex(R"(step-\d+)")) && name != fmt::format("step-{}", step))
    train.refuse("from", fmt::format("{} already holds a branch from step {}", config.output.string(), step));
  return std::nullopt;
}

void adopt_trunk(Checkpoint& trunk, Experiment& experiment, const RunIdentity& identity) {
  Config& config = experiment.config;
  const RunIdentity& saved = trunk.manifest.identity;
  TrainState& state = trunk.manifest.train_state;
  adopt_precision(trunk, config);
  const RunIdentity now = identity.with_config(config);
  check_can_branch(saved, now, config.settings.notes(), trunk.path.string());
  check_reference(saved, now, config);
  const auto keeps = [&](const std::string& key) { return saved.find(key) == now.find(key); };
  const bool keeps_batches = carry_over_sources(saved, now, state) && keeps("train.batch_size");
  if (!keeps_batches || !have_same_loss(saved, now)) state.spikes = {};
  if (saved.eval_data != now.eval_data || !have_same_loss(saved, now)) {
    state.eval_loss.reset();
    state.plateau = {.cooldown_left = state.plateau.cooldown_left, .cuts = state.plateau.cuts};
  }
  state.branch_step = state.step;
  state.is_interim = false;

  const std::string length = config.train.steps ? "steps" : "epochs";
  count_steps_from(state, experiment);
  if (experiment.steps <= state.step) {
    config.settings.section("train").refuse(
        length,
        fmt::format("a branch counts on from its trunk, and {} has come that far", trunk.path.string()));
  }
  const bool is_as_long = keeps("train." + length) && (config.train.steps || keeps_batches);
  const std::optional<std::string> decay_steps =
      is_as_long ? saved.find("schedule.decay_steps") : std::nullopt;
  if (!experiment.decay_steps_is_given)
    config.resolve_decay_steps(decay_steps ? std::stoll(*decay_steps) : experiment.steps);
  if (!is_as_long) check_rate_after_decay(experiment, length);
}

}  // namespace lockstep
