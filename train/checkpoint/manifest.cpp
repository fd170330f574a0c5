#include <bit>
#include <cmath>
#include <sstream>

#include <nlohmann/json.hpp>
#include <xxhash.h>

#include <lockstep/core/base/activity.h>
#include <lockstep/data/files/file.h>
#include <lockstep/data/files/hasher.h>
#include <lockstep/experiment/hugging_face/model_metadata.h>
#include <lockstep/train/checkpoint/manifest.h>

namespace lockstep {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataFingerprint, samples, seq_len, probes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RunIdentity, config, train_data, eval_data)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OrderOrigin::Source, taken, lane)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(OrderOrigin, position, sources)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(UpdateState, loss_scale, clean_steps, updates, skipped_in_a_row)

namespace {

using nlohmann::json;

// Version 2 adds `origin`. Without one a checkpoint is of version 1, which older releases can read.
constexpr int kFormatVersion = 2;

// Every version starts with a line that holds the checksum of all the bytes after it. So damage is never
// taken for a newer version, nor a newer version for damage.
std::string first_line_for(std::string_view rest) {
  return fmt::format("{{\"checksum\": \"{:016x}\",\n", XXH3_64bits(rest.data(), rest.size()));
}

Manifest from_json_object(const json& stored) {
  Manifest manifest{{stored.at("step"), stored.at("position"), stored.at("optimizer")}, stored.at("run")};
  if (const auto loss = stored.find("eval_loss"); loss != stored.end()) {
    manifest.train_state.eval_loss = loss->is_null() ? NAN : loss->get<double>();
  }
  if (const auto plateau = stored.find("plateau"); plateau != stored.end()) {
    manifest.train_state.plateau = {plateau->value("best", Plateau().best), plateau->at("bad_evaluations"),
                                    plateau->at("cooldown_left"), plateau->at("cuts")};
  }
  manifest.train_state.is_interim = stored.value("interim", false);
  manifest.train_state.origin = stored.value("origin", OrderOrigin());
  manifest.train_state.branch_step = stored.value("branch_step", int64_t{0});
  for (const json& entry : stored.value("recent_steps", json::array())) {
    manifest.train_state.spikes.add({entry.at(0), std::bit_cast<float>(entry.at(1).get<uint32_t>()),
                                     std::bit_cast<float>(entry.at(2).get<uint32_t>()), entry.at(3)});
  }
  manifest.identity.contents = stored.value("contents", ContentHashes());
  const auto digest_in = [](const json& file) {
    return FileDigest{file.at("bytes"), std::stoull(file.at("xxh3").get<std::string>(), nullptr, 16)};
  };
  for (const json& shard : stored.at("shards")) manifest.shards.push_back(digest_in(shard));
  manifest.metadata = digest_in(stored.at("model"));
  return manifest;
}

// The library would cast 1e30 to an integer, which is undefined. It refuses a null.
json parse_without_stray_floats(const std::string& text) {
  bool takes_float = false;
  return json::parse(text, [&](int /*depth*/, json::parse_event_t event, json& item) {
    if (event == json::parse_event_t::key)
      takes_float = item == "eval_loss" || item == "loss_scale" || item == "best";
    if (item.is_number_float() && !takes_float) item = nullptr;
    return true;
  });
}

}  // namespace

FileDigest FileDigest::of(const std::filesystem::path& file) {
  const InputFile input(file);
  Hasher hash;
  std::vector<std::byte> buffer(size_t{1} << 20);
  for (int64_t done = 0; done < input.size(); done += std::ssize(buffer)) {
    const auto piece = std::span(buffer).first(std::min(std::ssize(buffer), input.size() - done));
    input.read(done, piece);
    hash.add(piece);
    activity::beat();
  }
  return {input.size(), hash.value()};
}

std::string Manifest::to_json() const {
  json stored{{"version", train_state.origin.sources.empty() ? 1 : kFormatVersion},
              {"step", train_state.step},
              {"position", train_state.position},
              {"optimizer", train_state.update},
              {"run", identity}};
  if (train_state.is_interim) stored["interim"] = true;
  if (!train_state.origin.sources.empty()) stored["origin"] = train_state.origin;
  if (train_state.branch_step > 0) stored["branch_step"] = train_state.branch_step;
  for (const auto& [step, loss, norm, is_spike] : train_state.spikes.recent)
    stored["recent_steps"].push_back(
        {step, std::bit_cast<uint32_t>(loss), std::bit_cast<uint32_t>(norm), is_spike});
  if (!identity.contents.empty()) stored["contents"] = identity.contents;
  if (train_state.eval_loss) stored["eval_loss"] = *train_state.eval_loss;
  if (const Plateau& plateau = train_state.plateau; plateau != Plateau()) {
    stored["plateau"] = {{"bad_evaluations", plateau.bad_evaluations},
                         {"cooldown_left", plateau.cooldown_left},
                         {"cuts", plateau.cuts}};
    if (std::isfinite(plateau.best)) stored["plateau"]["best"] = plateau.best;
  }
  const auto entry_for = [](const std::string& file, const FileDigest& digest) {
    return json{{"file", file}, {"bytes", digest.bytes}, {"xxh3", fmt::format("{:016x}", digest.checksum)}};
  };
  for (size_t i = 0; i < shards.size(); ++i) stored["shards"].push_back(entry_for(shard_name(i), shards[i]));
  stored["model"] = entry_for(ModelMetadata::kFileName, metadata);
  const std::string rest =
      stored.dump(1, ' ', false, json::error_handler_t::replace).substr(sizeof("{\n") - 1) + "\n";
  return first_line_for(rest) + rest;
}

std::optional<Manifest> Manifest::parse(const std::string& text, const std::filesystem::path& checkpoint) {
  if (!text.starts_with(first_line_for(std::string_view(text).substr(text.find('\n') + 1))))
    return std::nullopt;
  try {
    const json stored = parse_without_stray_floats(text);
    if (const int version = stored.at("version"); version > kFormatVersion) {
      fail(Category::io, "{} has format version {}, and this Lockstep reads up to {}\nUse a newer Lockstep.",
           checkpoint.string(), version, kFormatVersion);
    }
    return from_json_object(stored);
  } catch (const json::exception&) {
    return std::nullopt;
  } catch (const std::logic_error&) {  // From std::stoull.
    return std::nullopt;
  }
}

std::string shard_name(size_t index) {
  return fmt::format("shard-{:05}.safetensors", index);
}

std::string RectangleName::to_string() const {
  return fmt::format("{}@{},{}", tensor, row, column);
}

std::optional<RectangleName> RectangleName::parse(const std::string& text) {
  std::istringstream stream(text);
  RectangleName name;
  std::getline(stream, name.tensor, '@') >> name.row;
  stream.ignore() >> name.column;
  constexpr int64_t kBeyondAnyTensor = int64_t{1} << 31;
  if (std::min(name.row, name.column) < 0 || std::max(name.row, name.column) >= kBeyondAnyTensor)
    return std::nullopt;
  return name.to_string() == text ? std::optional(name) : std::nullopt;
}

}  // namespace lockstep
