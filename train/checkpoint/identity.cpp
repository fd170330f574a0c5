#include <algorithm>
#include <array>
#include <set>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <lockstep/core/settings/notes.h>
#include <lockstep/data/files/file.h>
#include <lockstep/train/checkpoint/identity.h>

namespace lockstep {
namespace {

void flatten(const Setting& node, const std::string& key, std::map<std::string, std::string>& values) {
  if (node.kind == Setting::Kind::scalar) values[key] = node.text;
  if (node.kind == Setting::Kind::list) {
    std::vector<std::string> items(node.children.size());
    std::ranges::transform(node.children, items.begin(), &Setting::text);
    values[key] = fmt::format("[{}]", fmt::join(items, ", "));
  }
  if (node.kind != Setting::Kind::mapping) return;
  for (const Setting& child : node.children)
    flatten(child, key.empty() ? child.key : key + "." + child.key, values);
}

/// What the definitions of a dotted key and of its sections say.
struct KeyRule {
  KeyRule(const KeyNote& config, std::string_view key) {
    for (const KeyNote* note = &config; !key.empty();) {
      const auto found = std::ranges::find_if(note->keys, [&](const KeyNote& inner) {
        return key == inner.name() || key.starts_with(inner.name() + '.');
      });
      if (found == note->keys.end()) return;
      note = &*found;
      key.remove_prefix(std::min(key.size(), note->name().size() + 1));
      if (note->key.on_resume != Key::OnResume::as_section) on_resume = note->key.on_resume;
      if (key.empty() && note->fallback && note->fallback->kind == Setting::Kind::scalar)
        fallback = note->fallback->text;
    }
  }

  Key::OnResume on_resume = Key::OnResume::as_section;
  std::optional<std::string> fallback;
};

bool is_inert(const std::string& key) {
  return std::ranges::any_of(kInertModelKeys, [&](std::string_view name) {
    return (key + '.').starts_with(fmt::format("model.{}.", name));
  });
}

// The checkpoint has the trained weights, so the folder that they first came from may go. Frozen weights stay
// in that folder, and have a fingerprint of their own.
bool has_same_base(const RunIdentity& saved, const RunIdentity& now) {
  const std::optional<std::string> before = saved.find("model.from");
  const std::optional<std::string> folder = now.find("model.from");
  if (!folder || saved.is_tuned()) return true;
  if (saved.contents.contains(kBaseWeights)) return true;  // which is compared in its place
  return before && resolved_path(expand_home(*before)) == resolved_path(expand_home(*folder));
}

std::optional<std::string> changed_content(const RunIdentity& saved, const RunIdentity& now) {
  for (const auto& [name, hash] : now.contents) {
    if (const auto before = saved.contents.find(name);
        before != saved.contents.end() && before->second != hash)
      return name;
  }
  return std::nullopt;
}

std::optional<std::string> difference(const RunIdentity& saved_run, const RunIdentity& run) {
  if (saved_run.find("data.mixture") != run.find("data.mixture")) {
    return fmt::format("it was {} and is now {}", saved_run.find("data.mixture").value_or("no mixture"),
                       run.find("data.mixture").value_or("no mixture"));
  }
  const DataFingerprint& before = saved_run.train_data;
  const DataFingerprint& now = run.train_data;
  if (before.samples != now.samples)
    return fmt::format("it had {} samples and has {}", before.samples, now.samples);
  for (size_t i = 0; i < std::min(before.probes.size(), now.probes.size()); ++i) {
    // An unreadable sample may have been repaired; one that has become unreadable is reported when it is
    // reached.
    if (before.probes[i] == 0 || now.probes[i] == 0 || before.probes[i] == now.probes[i]) continue;
    return DataFingerprint::describe_probe(static_cast<int64_t>(i), run.train_sources) +
           (run.find("model.vocab_size") ? " has other tokens, targets or masks"
                                         : " has other inputs or targets, as they are normalised");
  }
  if (const auto name = changed_content(saved_run, run); name && name != kBaseWeights)
    return "there are other values in " + *name;
  return std::nullopt;
}

}  // namespace

RunIdentity RunIdentity::of(const Experiment& experiment, const Team& team) {
  using enum DataFingerprint::Unreadable;
  // A run may never reach a bad training sample, but it is sure to reach every evaluation sample.
  RunIdentity identity{.train_data = DataFingerprint::of(*experiment.train_data, tolerate, team),
                       .train_sources = experiment.train_data->sources()};
  if (const auto mixture = experiment.train_data->mixture()) identity.config["data.mixture"] = *mixture;
  if (experiment.eval_data)
    identity.eval_data = DataFingerprint::of(*experiment.eval_data, refuse, team).hash();
  return identity.with_config(experiment.config);
}

RunIdentity RunIdentity::with_config(const Config& resolved) const {
  RunIdentity identity = *this;
  flatten(resolved.settings.resolved(), "", identity.config);
  // To switch these off is the same as to leave them out.
  if (!resolved.data.isolate_documents) {
    identity.config.erase("data.isolate_documents");
    identity.config.erase("data.document_end");
  }
  if (!resolved.tuning.quantization) identity.config.erase("finetune.quantize");
  if (!resolved.data.arrays.flip) identity.config.erase("data.flip");
  // Format 1 leaves this one out.
  if (identity.find("loss.type") == "cross_entropy") identity.config.erase("loss.type");
  return identity;
}

std::string RunIdentity::describe() const {
  std::string text;
  for (const auto& [key, value] : config) text += fmt::format("{}: {}\n", key, value);
  return text + fmt::format(
                    "training data: {} samples with the fingerprint {:08x}\nevaluation data: the fingerprint "
                    "{:08x}\n",
                    train_data.samples, train_data.hash(), eval_data);
}

bool RunIdentity::is_tuned() const {
  return std::ranges::any_of(config, [](const auto& entry) { return entry.first.starts_with("finetune."); });
}

std::optional<std::string> RunIdentity::find(const std::string& key) const {
  const auto found = config.find(key);
  return found == config.end() ? std::nullopt : std::optional(found->second);
}

std::vector<std::string> check_same_run(const RunIdentity& saved, const RunIdentity& now, const KeyNote& keys,
                                        const std::string& checkpoint) {
  std::set<std::string> names;
  for (const RunIdentity* identity : {&saved, &now}) {
    for (const auto& [key, value] : identity->config) names.insert(key);
  }
  if (has_same_base(saved, now)) names.erase("model.from");

  std::string refused;
  std::vector<std::string> noticed;
  for (const std::string& key : names) {
    if (saved.find(key) == now.find(key) || is_inert(key)) continue;
    const KeyRule rule(keys, key);
    // A key that is newer than the checkpoint defaults to what was done without it. No `loss.type`, though,
    // stands for cross_entropy.
    if (!saved.find(key) && now.find(key) == rule.fallback && key != "loss.type") continue;
    const std::string change = fmt::format("{} was {} and is now {}", key, saved.find(key).value_or("unset"),
                                           now.find(key).value_or("unset"));
    if (rule.on_resume == Key::OnResume::as_section) refused += "\n" + change;
    if (rule.on_resume == Key::OnResume::noticed) noticed.push_back(change);
  }
  if (saved.train_data.seq_len != now.train_data.seq_len) {
    refused += fmt::format("\n{} was {} and is now {}",
                           now.find("model.vocab_size") ? "data.seq_len" : "the size of a sample",
                           saved.train_data.seq_len, now.train_data.seq_len);
  }

  constexpr std::string_view kAdvice = "Undo the change, or set another output.";
  if (!refused.empty())
    fail(Category::config, "{} belongs to a different run{}\n{}", checkpoint, refused, kAdvice);
  if (const auto name = changed_content(saved, now); name && name->starts_with(kFrozenModel))
    fail(Category::data, "{} has other weights than it had for {}\n{}", *name, checkpoint, kAdvice);
  if (const std::optional<std::string> change = difference(saved, now)) {
    fail(Category::data, "the training data has changed since {}: {}\nin {}\n{}", checkpoint, *change,
         now.find("data.mixture") ? "data.mixture" : "data.train, " + now.find("data.train").value_or(""),
         kAdvice);
  }
  if (changed_content(saved, now)) {
    fail(Category::data,
         "model.from is {}, whose weights are not those that {} started from\n"
         "To train from these, set another output. To carry on, run its config.yaml with model.from=null.",
         now.find("model.from").value_or(""), checkpoint);
  }
  return noticed;
}

void check_can_branch(const RunIdentity& trunk, const RunIdentity& now, const KeyNote& keys,
                      const std::string& checkpoint) {
  const auto kept_of = [](const RunIdentity& identity) {
    RunIdentity kept{identity.config};
    std::erase_if(kept.config, [](const auto& entry) {
      const std::string& key = entry.first;
      const auto ends_with = [&](const char* name) { return key.ends_with(name); };
      if (key.starts_with("optimizer."))
        return std::ranges::any_of(
            std::array{".lr", ".lr_factor", ".clip_norm", ".weight_decay", ".betas", ".eps"}, ends_with);
      return key == "model.from" || !(key.starts_with("model.") || key.starts_with("finetune.") ||
                                      key == "seed" || key == "precision" || key == "data.shuffle");
    });
    return kept;
  };
  try {
    check_same_run(kept_of(trunk), kept_of(now), keys, checkpoint);
  } catch (Error& error) {
    const size_t first = error.message.find('\n');
    error.message = fmt::format(
        "a branch of {} cannot change these{}\nFor the weights alone, set model.from to an export of it.",
        checkpoint, error.message.substr(first, error.message.rfind('\n') - first));
    throw;
  }
}

void check_same_model(const RunIdentity& saved, const Config& config, const std::string& checkpoint) {
  const auto model_of = [&](const RunIdentity& identity) {
    RunIdentity model{identity.config};
    std::erase_if(model.config, [&](const auto& entry) {
      const bool only_rounds = entry.first == "finetune.quantize" && !saved.is_tuned();
      return !entry.first.starts_with("model.") && (!entry.first.starts_with("finetune.") || only_rounds);
    });
    return model;
  };
  check_same_run(model_of(saved), model_of(RunIdentity().with_config(config)), config.settings.notes(),
                 checkpoint);
}

}  // namespace lockstep
