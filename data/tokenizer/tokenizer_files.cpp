#include <algorithm>
#include <array>

#include <nlohmann/json.hpp>

#include <lockstep/data/files/file.h>
#include <lockstep/data/files/model_cache.h>
#include <lockstep/data/format/attributes.h>
#include <lockstep/data/format/prepared_format.h>
#include <lockstep/data/hdf5/library.h>
#include <lockstep/data/tokenizer/tokenizer_files.h>

namespace lockstep {
namespace {

constexpr std::array kTokenizerFileNames = {"tokenizer.json",
                                            "tokenizer_config.json",
                                            "sentence_bert_config.json",
                                            "special_tokens_map.json",
                                            "added_tokens.json",
                                            "chat_template.jinja",
                                            "vocab.json",
                                            "vocab.txt",
                                            "merges.txt",
                                            "tokenizer.model",
                                            "spiece.model",
                                            "sentencepiece.bpe.model"};

std::string string_under(const nlohmann::json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

// Older folders leave the tokenizer's class to config.json. The files must name it themselves, or they would
// load as another tokenizer beside a model of another family. A vocab.txt on its own is BERT's.
void adopt_model_config(TokenizerFiles& files, std::string_view config_text) {
  static const std::map<std::string, std::string> kClassOfOlderModel = {
      {"bert", "BertTokenizer"},
      {"gpt2", "GPT2Tokenizer"},
      {"roberta", "RobertaTokenizer"},
      {"xlm-roberta", "XLMRobertaTokenizer"}};
  const auto config = nlohmann::json::parse(config_text, nullptr, false);
  files.model_type = string_under(config, "model_type");
  std::string name = string_under(config, "tokenizer_class");
  if (name.empty() && kClassOfOlderModel.contains(files.model_type))
    name = kClassOfOlderModel.at(files.model_type);
  if (name.empty() && files.model_type.empty() && files.contents.contains("vocab.txt") &&
      !files.contents.contains("tokenizer.json")) {
    name = "BertTokenizer";
  }
  if (name.empty()) return;

  std::string& text = files.contents.try_emplace("tokenizer_config.json", "{}").first->second;
  const auto settings = nlohmann::json::parse(text, nullptr, false);
  if (!settings.is_object() || settings.contains("tokenizer_class")) return;
  text.insert(text.find('{') + 1, fmt::format("\"tokenizer_class\": {}{}", nlohmann::json(name).dump(),
                                              settings.empty() ? "" : ", "));
}

// Byte-level vocabularies spell each byte as a visible character: itself, or else the next from U+0100 on.
nlohmann::json byte_level_vocabulary() {
  nlohmann::json vocabulary;
  int spare = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const int code = visible ? byte : spare++;
    vocabulary[code < 0x80 ? std::string{static_cast<char>(code)}
                           : std::string{static_cast<char>(0xC0 | code >> 6),
                                         static_cast<char>(0x80 | (code & 0x3F))}] = byte;
  }
  return vocabulary;
}

TokenizerFiles make_byte_tokenizer_files() {
  auto tokenizer = nlohmann::json::parse(R"({
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
    "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": false},
    "model": {"type": "BPE", "merges": []}
  })");
  tokenizer["model"]["vocab"] = byte_level_vocabulary();
  // The nulls keep transformers from adding a model family's special tokens, with ids from 256 on.
  const auto settings = nlohmann::json::parse(R"({
    "tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": false,
    "bos_token": null, "eos_token": null, "pad_token": null, "unk_token": null
  })");
  return {{{"tokenizer.json", tokenizer.dump(2) + '\n'}, {"tokenizer_config.json", settings.dump(2) + '\n'}}};
}

bool is_hard_link(hid_t group, const char* name) {
  H5L_info_t link{};
  return H5Lget_info(group, name, &link, H5P_DEFAULT) >= 0 && link.type == H5L_TYPE_HARD;
}

// Only bytes that lie in the file itself: external storage could pull any file of the user's into an export.
std::string read_embedded_file(hid_t group, const char* name, const std::string& path, int64_t file_size) {
  const Hdf5Check check{Category::data, fmt::format("cannot read the tokenizer's {} in {}", name, path)};
  const Hdf5Id dataset(is_hard_link(group, name) ? check(H5Dopen2(group, name, H5P_DEFAULT))
                                                 : H5I_INVALID_HID);
  const hssize_t size = dataset.valid() ? H5Sget_simple_extent_npoints(Hdf5Id(H5Dget_space(dataset))) : -1;
  if (size < 0 || size > file_size || H5Pget_external_count(Hdf5Id(H5Dget_create_plist(dataset))) != 0 ||
      H5Pget_layout(Hdf5Id(H5Dget_create_plist(dataset))) == H5D_VIRTUAL) {
    fail(Category::data, "{}: it is not stored in the file itself, as `lockstep prepare` stores it",
         check.failure);
  }
  std::string bytes(size, '\0');
  check(H5Dread(dataset, H5T_NATIVE_UINT8, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()));
  return bytes;
}

}  // namespace

bool TokenizerFiles::is_known_name(const std::string& name) {
  return std::ranges::find(kTokenizerFileNames, name) != kTokenizerFileNames.end();
}

TokenizerFiles TokenizerFiles::of_folder(const std::filesystem::path& folder) {
  TokenizerFiles files;
  for (const char* name : kTokenizerFileNames) {
    if (exists(folder / name)) files.contents[name] = MappedFile(folder / name).text();
  }
  if (files.empty()) return files;
  const std::filesystem::path config = folder / "config.json";
  adopt_model_config(files, exists(config) ? std::string(MappedFile(config).text()) : "{}");
  return files;
}

TokenizerFiles TokenizerFiles::of_bytes() {
  static const TokenizerFiles kFiles = make_byte_tokenizer_files();
  return kFiles;
}

TokenizerFiles TokenizerFiles::named(const std::string& name) {
  if (name == "bytes") return of_bytes();
  const std::filesystem::path folder = find_model(name);
  if (!is_directory(folder)) {
    fail(Category::config, "the tokenizer {} is neither \"bytes\" nor a folder\n{}", name,
         how_to_get_model(name));
  }
  TokenizerFiles files = of_folder(folder);
  if (files.empty()) fail(Category::data, "{} has no tokenizer, such as a tokenizer.json", name);
  return files;
}

TokenizerFiles TokenizerFiles::of_prepared_file(const std::filesystem::path& path,
                                                const std::string& dataset) {
  const int64_t file_size = InputFile(path).size();
  const auto lock = lock_hdf5();
  const Hdf5Id file = open_hdf5_file(path);
  const std::string identity = attribute_as_text(open_hdf5_dataset(file, path, dataset), kTokenizerAttribute);
  if (identity.empty()) return {};
  const Hdf5Id group(is_hard_link(file, kTokenizerGroup) ? H5Gopen2(file, kTokenizerGroup, H5P_DEFAULT)
                                                         : H5I_INVALID_HID);
  if (!group.valid()) return identity == "bytes" ? of_bytes() : TokenizerFiles{};

  TokenizerFiles files{.model_type = attribute_as_text(group, kModelTypeAttribute)};
  for (const char* name : kTokenizerFileNames) {
    if (H5Lexists(group, name, H5P_DEFAULT) > 0)
      files.contents[name] = read_embedded_file(group, name, path, file_size);
  }
  return files;
}

void TokenizerFiles::write_to(const std::filesystem::path& folder) const {
  create_directories(folder);
  for (const auto& [name, bytes] : contents) {
    expect(is_known_name(name), "a tokenizer has only files of known names");
    write_file_atomically(folder / name, bytes);
  }
}

}  // namespace lockstep
