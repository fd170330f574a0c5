#include <algorithm>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/nn/tuning.h>
#include <lockstep/optim/optimizer_config.h>

namespace lockstep {
namespace {

constexpr size_t kMostGroups = 1024;

// A schedule gives the rate for optimizer.lr, and other rates follow it in proportion.
double factor_for(const Settings& settings, const char* key, std::optional<double> own, double lr) {
  if (!own) return 1;
  if (!(*own / lr <= kFactor.high))
    settings.refuse(key, "it follows optimizer.lr in proportion, which is 0 or too small");
  return *own / lr;
}

ParameterGroup read_group(const Settings& settings, const std::string& name, ParameterGroup group,
                          double lr) {
  group.name = name;
  group.settings = settings;
  group.match = read_patterns(settings, about("match", "Patterns of the group's tensors", "required"));
  group.except = read_patterns(settings, about("except", "Patterns of those to leave out"));
  const Key type =
      about("type", "Makes the group an optimizer of its own, with that type's keys and defaults",
            "the optimizer's");
  if (settings.find<std::string>(type)) group.method = Method::read(settings);
  group.lr_factor = factor_for(
      settings, "lr",
      settings.find<double>(
          may_change_with_notice("lr", "Follows the schedule in proportion", "the optimizer's"), kFactor),
      lr);
  group.weight_decay = static_cast<float>(settings.get_unrecorded<double>(
      about("weight_decay", "The group's decay", "the optimizer's"), group.weight_decay, kFactor));
  group.decays_vectors = settings.get_unrecorded<bool>(
      about("decay_vectors", "Applies it to gains and biases too", "the optimizer's"), group.decays_vectors);
  settings.check_unknown();
  if (group.match.empty()) settings.refuse_missing("match", "It lists patterns of the group's tensors.");
  return group;
}

}  // namespace

OptimizerConfig OptimizerConfig::read(const Settings& settings) {
  OptimizerConfig config;
  ParameterGroup usual{.method = Method::read(settings), .settings = settings};
  config.lr =
      settings.get<double>(may_change_with_notice("lr", "The peak learning rate"), config.lr, kFactor);
  usual.weight_decay = static_cast<float>(settings.get<double>(
      about("weight_decay", "Applies to tensors of two or more dimensions"), 0, kFactor));
  usual.decays_vectors = settings.get_unrecorded<bool>(
      about("decay_vectors", "Applies the decay to gains and biases too"), false);
  config.clip_norm = static_cast<float>(settings.get<double>(
      about("clip_norm", "The limit on the global gradient norm; 0 for none"), 0, kFactor));
  config.ema_decay = settings.find<double>(
      about("ema_decay",
            "Keeps a moving average of the weights, which evaluation, `predict` and exports use"),
      at_least(0).below(1));
  config.state_precision = settings.choice<DType>(
      may_change("state_precision",
                 "What the moments are kept in. BF16 halves them, and is rounded stochastically"),
      {{"fp32", DType::f32}, {"bf16", DType::bf16}}, config.state_precision);
  config.groups = {usual};

  if (settings.has("groups") && settings.as_written("groups")->kind != Setting::Kind::mapping)
    settings.refuse("groups", "must name its groups, as in {head: {match: classifier, lr: 1e-3}}");
  const Settings named =
      settings.section(about("groups", "Other settings for some tensors, under names of your choice"));
  const std::vector<std::string> names = settings.keys_of("groups");
  if (names.size() > kMostGroups)
    settings.refuse("groups", fmt::format("the limit is {} groups", kMostGroups));
  for (const std::string& name : names) {
    if (const Settings section = named.section(about(name, "A group. A tensor may be in only one"));
        named.has(name))
      config.groups.push_back(read_group(section, name, usual, config.lr));
  }

  for (size_t i = 0, given = config.groups.size(); i < given; ++i) {
    const ParameterGroup group = config.groups[i];
    if (!group.method.rest) continue;
    // A group that only changes the rate changes both of the method's.
    const bool has_own_method = group.settings.has("type") || i == 0;
    const std::optional<double> lr = group.method.rest->lr;
    const double factor = factor_for(has_own_method ? group.settings : settings, "adamw_lr", lr, config.lr);
    config.groups[i].rest = static_cast<int>(config.groups.size());
    config.groups.push_back({.method = Method::fused_adam(group.method.rest->adam),
                             .lr_factor = has_own_method && lr ? factor : factor * group.lr_factor,
                             .weight_decay = group.weight_decay,
                             .decays_vectors = group.decays_vectors});
  }
  return config;
}

int OptimizerConfig::group_of(const LogicalTensor& tensor) const {
  int found = 0;
  for (int i = 1; i < std::ssize(groups); ++i) {
    const ParameterGroup& group = groups[i];
    if (!any_matches(group.match, tensor.name) || any_matches(group.except, tensor.name)) continue;
    if (found != 0) {
      group.settings.refuse(
          "match", fmt::format("{} is in the group {} too. Leave it out of one with `except`", tensor.name,
                               groups[found].name));
    }
    found = i;
  }
  const bool is_hidden_matrix = tensor.shape.size() > (tensor.is_stack ? 2 : 1) && !tensor.is_table;
  return is_hidden_matrix ? found : groups[found].rest.value_or(found);
}

void OptimizerConfig::check(std::span<const LogicalTensor> tensors) const {
  for (const ParameterGroup& group : groups) {
    if (group.match.empty()) continue;
    check_patterns(group.settings, "match", tensors);
    check_patterns(group.settings, "except", tensors);
  }
}

}  // namespace lockstep
