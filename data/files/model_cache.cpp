#include <algorithm>
#include <array>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <string_view>
#include <utility>

#include <fmt/format.h>

#include <lockstep/data/files/model_cache.h>

namespace lockstep {
namespace {

std::string variable_or_empty(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// The order is huggingface_hub's.
std::filesystem::path hub_cache_folder() {
  constexpr std::array<std::pair<const char*, const char*>, 4> kPlaces = {
      {{"HF_HUB_CACHE", ""},
       {"HUGGINGFACE_HUB_CACHE", ""},
       {"HF_HOME", "/hub"},
       {"XDG_CACHE_HOME", "/huggingface/hub"}}};
  const std::string home = variable_or_empty("HOME");
  for (const auto& [variable, below] : kPlaces) {
    const std::string place = variable_or_empty(variable);
    if (!place.empty()) return (place.starts_with("~/") ? home + place.substr(1) : place) + below;
  }
  return home + "/.cache/huggingface/hub";
}

struct HubName {
  explicit HubName(const std::string& name)
      : repository(name.substr(0, name.find('@'))),
        revision(repository == name ? "main" : name.substr(repository.size() + 1)) {}

  bool is_valid() const {
    const auto is_plain = [](const std::string& text) {
      const auto is_allowed = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.' || letter == '/';
      };
      return !text.empty() && std::isalnum(static_cast<unsigned char>(text.front())) != 0 &&
             !text.ends_with('/') && text.find("..") == std::string::npos &&
             std::ranges::all_of(text, is_allowed);
    };
    return is_plain(repository) && is_plain(revision) && std::ranges::count(repository, '/') <= 1;
  }

  std::string repository;
  std::string revision;
};

std::optional<std::filesystem::path> cached_snapshot(const std::string& name) {
  std::error_code absent;
  HubName model(name);
  if (!model.is_valid() || std::filesystem::exists(name, absent)) return std::nullopt;
  if (const size_t slash = model.repository.find('/'); slash != std::string::npos)
    model.repository.replace(slash, 1, "--");
  const std::filesystem::path folder = hub_cache_folder() / ("models--" + model.repository);
  std::string commit = model.revision;
  std::ifstream(folder / "refs" / model.revision) >> commit;  // a commit has no such file
  std::filesystem::path snapshot = folder / "snapshots" / commit;
  return is_directory(snapshot, absent) ? std::optional(std::move(snapshot)) : std::nullopt;
}

}  // namespace

std::filesystem::path find_model(const std::string& name) {
  return cached_snapshot(name).value_or(name);
}

std::optional<std::string> pinned_model_name(const std::string& name) {
  const std::optional<std::filesystem::path> snapshot = cached_snapshot(name);
  if (!snapshot) return std::nullopt;
  return fmt::format("{}@{}", HubName(name).repository, snapshot->filename().string());
}

std::string how_to_get_model(const std::string& name) {
  const HubName model(name);
  if (!model.is_valid()) return "`hf download NAME --local-dir FOLDER` makes a folder of a model on the Hub.";
  return fmt::format(
      "Nor is it in the Hugging Face cache, {}. If it is a model on the Hub, run `hf download {}{}`.",
      hub_cache_folder().string(), model.repository,
      model.revision == "main" ? "" : " --revision " + model.revision);
}

}  // namespace lockstep
