#include <algorithm>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/notes.h>
#include <lockstep/core/settings/settings.h>

namespace lockstep {
namespace {

using Kind = Setting::Kind;

const Setting& empty_mapping() {
  static const Setting kEmpty{.kind = Kind::mapping};
  return kEmpty;
}

const Setting& child_or_empty(const Setting& mapping, std::string_view name) {
  const Setting* child = mapping.find(name);
  return child != nullptr && child->kind == Kind::mapping ? *child : empty_mapping();
}

Setting& descend(Setting& root, const std::vector<std::string>& path) {
  Setting* node = &root;
  for (const std::string& name : path) node = &(*node)[name];
  return *node;
}

/// The answers in the order of the questions. A section that nobody has read stays as it was given.
Setting collect(const Setting& given, const Setting& asked, const Setting& answers, bool keep_json_keys) {
  Setting result{.kind = Kind::mapping};
  for (const Setting& question : asked.children) {
    const std::string& name = question.key;
    if (question.kind != Kind::mapping) {
      if (const Setting* answer = answers.find(name)) result.children.push_back(*answer);
      continue;
    }
    const Setting* original = given.find(name);
    Setting section =
        collect(child_or_empty(given, name), question, child_or_empty(answers, name), keep_json_keys);
    if (original != nullptr && (question.children.empty() || section.children.empty())) section = *original;
    if (original != nullptr || !section.children.empty()) result[name].assign(std::move(section));
  }
  for (const Setting& child : given.children) {
    const bool from_json = child.origin.source == Origin::Source::model_folder;
    if (keep_json_keys && from_json && asked.find(child.key) == nullptr) result.children.push_back(child);
  }
  return result;
}

}  // namespace

struct Settings::Trees {
  Setting given;
  Setting asked{.kind = Kind::mapping};  ///< A mapping for each section that was opened, a null for each key.
  Setting answers{.kind = Kind::mapping};
  KeyNote notes{.type = KeyNote::Type::section};
};

Settings::Settings() : Settings(empty_mapping()) {}

Settings::Settings(Setting mapping) : trees_(std::make_shared<Trees>(Trees{.given = std::move(mapping)})) {
  expect(trees_->given.kind == Kind::mapping, "settings are a mapping");
}

Settings Settings::section(const Key& key) const {
  for (const Setting* value : ask(key)) {
    if (value->kind != Kind::mapping) refuse_content(*value, "must be a mapping, written {key: value}");
  }
  asked()[key.names[0]].kind = Kind::mapping;
  own_notes()[key].type = KeyNote::Type::section;
  Settings result = *this;
  result.path_.push_back(key.names[0]);
  return result;
}

bool Settings::has(const Key& key) const {
  return !lookup(key).empty();
}

const Setting* Settings::as_written(std::string_view key) const {
  return given().find(key);
}

bool Settings::is_set_by_user(std::string_view key) const {
  return has(key) && as_written(key)->origin.source != Origin::Source::model_folder;
}

bool Settings::is_null(std::string_view key) const {
  const Setting* value = as_written(key);
  return value != nullptr && value->kind == Kind::null;
}

std::vector<std::string> Settings::keys_of(std::string_view key) const {
  const std::vector<Setting>& children = child_or_empty(given(), key).children;
  std::vector<std::string> keys(children.size());
  std::ranges::transform(children, keys.begin(), &Setting::key);
  return keys;
}

std::optional<std::string> Settings::either(const Key& first, const Key& second) const {
  const std::vector<const Setting*> a = ask(first);
  const std::vector<const Setting*> b = ask(second);
  if (a.empty() && b.empty()) return std::nullopt;
  if (a.empty() || b.empty()) return (a.empty() ? second : first).names[0];
  if (a[0]->origin.source == b[0]->origin.source) refuse_pair(*a[0], *b[0], "exclude each other");
  return (a[0]->origin.source > b[0]->origin.source ? first : second).names[0];
}

void Settings::accept(std::initializer_list<Key> keys) const {
  for (const Key& key : keys) {
    ask(key);
    for (const std::string& name : key.names) {
      const Setting* value = given().find(name);
      if (value != nullptr && answers().find(name) == nullptr) answers()[name].assign(*value);
    }
  }
}

void Settings::inherit(const Settings& base) const {
  Setting merged = base.given();
  merged.overlay(given());
  descend(trees_->given, path_).assign(std::move(merged));
}

Setting Settings::resolved() const {
  return resolve(/*keep_json_keys=*/false);
}

Setting Settings::resolve(bool keep_json_keys) const {
  return collect(given(), asked(), answers(), keep_json_keys);
}

Settings Settings::root() const {
  Settings result = *this;
  result.path_.clear();
  return result;
}

const Setting& Settings::given() const {
  const Setting* node = &trees_->given;
  for (const std::string& name : path_) node = &child_or_empty(*node, name);
  return *node;
}

Setting& Settings::asked() const {
  return descend(trees_->asked, path_);
}

Setting& Settings::answers() const {
  return descend(trees_->answers, path_);
}

KeyNote& Settings::own_notes() const {
  KeyNote* note = &trees_->notes;
  for (const std::string& name : path_) note = &(*note)[name];
  return *note;
}

std::string Settings::dotted(std::string_view name) const {
  std::string result;
  for (const std::string& parent : path_) result += parent + '.';
  return result.append(name);
}

std::vector<const Setting*> Settings::lookup(const Key& key) const {
  std::vector<const Setting*> values;
  Origin::Source strongest = Origin::Source::model_folder;
  for (const std::string& name : key.names) {
    if (const Setting* value = given().find(name)) {
      values.push_back(value);
      strongest = std::max(strongest, value->origin.source);
    }
  }
  std::erase_if(values, [&](const Setting* value) {
    return value->origin.source != strongest || value->kind == Kind::null;
  });
  return values;
}

std::vector<const Setting*> Settings::ask(const Key& key) const {
  for (const std::string& name : key.names) asked()[name];
  own_notes()[key];
  return lookup(key);
}

}  // namespace lockstep
