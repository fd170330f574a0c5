#include <set>

#include <nlohmann/json.hpp>

#include <lockstep/data/tokenizer/tokenizer_files.h>

// Each of a tokenizer's files may name special tokens, as a string or as an object with that `content`.

namespace lockstep {
namespace {

struct SpecialNames {
  void add(const nlohmann::json& token) {
    if (token.is_string()) all.insert(token.get<std::string>());
    if (token.contains("content")) add(token["content"]);
  }

  /// From a list of added tokens, or a map of them by id.
  void add_marked(const nlohmann::json& tokens) {
    for (const nlohmann::json& token : tokens) {
      if (token.contains("special") && token["special"] == true) add(token);
    }
  }

  void add_file(const nlohmann::json& file) {
    if (!file.is_object()) return;
    for (const auto& [key, value] : file.get_ref<const nlohmann::json::object_t&>()) {
      if (key == "added_tokens" || key == "added_tokens_decoder") add_marked(value);
      if (key == "additional_special_tokens" || key == "extra_special_tokens") {
        for (const nlohmann::json& token : value) add(token);
      }
      if (!key.ends_with("_token")) continue;
      const nlohmann::json& content = value.contains("content") ? value["content"] : value;
      roles[key] = content.is_string() ? content.get<std::string>() : "";
    }
  }

  std::set<std::string> all;
  std::map<std::string, std::string> roles;  // Such as "mask_token". Empty for one that is switched off.
};

}  // namespace

SpecialTokens TokenizerFiles::special_tokens() const {
  SpecialNames names;
  if (contents.contains("vocab.txt")) {  // BERT's class knows these, and its older folders do not list them
    names.roles = {{"cls_token", "[CLS]"},
                   {"sep_token", "[SEP]"},
                   {"pad_token", "[PAD]"},
                   {"unk_token", "[UNK]"},
                   {"mask_token", "[MASK]"}};
  }
  for (const char* name : {"tokenizer.json", "special_tokens_map.json", "tokenizer_config.json"}) {
    if (contents.contains(name)) names.add_file(nlohmann::json::parse(contents.at(name), nullptr, false));
  }
  for (const char* usual : {"[MASK]", "<mask>"}) {
    if (names.all.contains(usual)) names.roles.try_emplace("mask_token", usual);
  }
  for (const auto& [role, name] : names.roles) names.all.insert(name);
  names.all.erase("");

  SpecialTokens special;
  for (const auto& [id, token] : tokens()) {
    if (!names.all.contains(token)) continue;
    special.all.push_back(static_cast<int32_t>(id));
    if (token == names.roles["mask_token"]) special.mask = special.all.back();
  }
  return special;
}

}  // namespace lockstep
