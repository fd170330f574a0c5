#include <map>
#include <optional>
#include <sstream>
#include <utility>

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/tree.h>
#include <lockstep/core/settings/yaml.h>

namespace lockstep {
namespace {

using Kind = Setting::Kind;
using YAML::anchor_t;
using YAML::Mark;

constexpr size_t kMaxTreeBytes = size_t{32} << 20;
constexpr size_t kLongestShownLine = 60;

Origin at(Origin origin, const Mark& mark) {
  origin.line = mark.line + 1;
  return origin;
}

[[noreturn]] void refuse(const Origin& origin, std::string_view what, std::string_view advice = {}) {
  fail(Category::config, "{}\nfrom {}{}{}", what, origin.describe(), advice.empty() ? "" : "\n", advice);
}

std::string_view syntax_advice(std::string_view line, std::string_view text) {
  const auto holds = [](std::string_view whole, std::string_view part) {
    return whole.find(part) != std::string_view::npos;
  };
  if (line.find('\t') < line.find_first_not_of(" \t")) return "YAML is indented with spaces, not tabs.";
  if (holds(line, "*")) return "A value that starts with * is an alias. If it is a glob, put it in quotes.";
  if (holds(text, "\u00a0")) return "The text has a no-break space, as from a web page: type a plain one.";
  return "Check the indentation, the brackets and the space after each colon, here and on the line before.";
}

[[noreturn]] void refuse_syntax(const YAML::Exception& error, const std::string& text, const Origin& origin) {
  std::istringstream lines(text);
  std::string line;
  for (int i = 0; i <= error.mark.line; ++i) std::getline(lines, line);
  if (!lines) refuse(origin, "invalid YAML: a quote or a bracket is still open at the end");
  refuse(at(origin, error.mark),
         fmt::format("invalid YAML: {}, near {:?}", error.msg, line.substr(0, kLongestShownLine)),
         syntax_advice(line, text));
}

/// Builds a tree from the parser's events, which unlike yaml-cpp's own nodes tell of anchors and aliases.
class TreeBuilder : public YAML::EventHandler {
 public:
  explicit TreeBuilder(Origin origin) : origin_(std::move(origin)) {}

  Setting take_root() { return std::exchange(root_, {}); }

  void OnDocumentStart(const Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const Mark& mark, anchor_t anchor) override { add(make(Kind::null, mark), anchor); }

  void OnScalar(const Mark& mark, const std::string& tag, anchor_t anchor, const std::string& text) override {
    Setting scalar = make(Kind::scalar, mark, tag, text);
    scalar.quoted = tag == "!" || tag.ends_with(":str");
    add(std::move(scalar), anchor);
  }

  void OnSequenceStart(const Mark& mark, const std::string& tag, anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.node = make(Kind::list, mark, tag), .anchor = anchor});
  }

  void OnMapStart(const Mark& mark, const std::string& tag, anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({.node = make(Kind::mapping, mark, tag), .anchor = anchor});
  }

  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

  void OnAlias(const Mark& mark, anchor_t anchor) override {
    const auto target = anchors_.find(anchor);
    if (target == anchors_.end()) refuse(at(origin_, mark), "an alias refers to the value that holds it");
    charge(target->second.node, open_.size());
    if (const std::optional<size_t> index = target->second.index_in_root) {
      open_.front().node.children[*index].is_template = true;
    }
    add(target->second.node, YAML::NullAnchor);
  }

 private:
  /// A list or a mapping whose end is still to come.
  struct Open {
    Setting node;
    anchor_t anchor;
    std::optional<Setting> key;  ///< One that waits for its value.
    std::map<std::string, Origin> keys;
    std::vector<Setting> merged;
  };

  struct Anchored {
    Setting node;
    std::optional<size_t> index_in_root;
  };

  Setting make(Kind kind, const Mark& mark, const std::string& tag = {}, const std::string& text = {}) {
    Setting node{.kind = kind, .text = text, .origin = at(origin_, mark)};
    // The tag is "?" for a plain scalar and "!" for a quoted one.
    if (tag.size() > 1 && !tag.starts_with("tag:yaml.org,2002:")) {
      refuse(node.origin, fmt::format("the YAML tag {} is not supported", tag));
    }
    charge(node, open_.size());
    return node;
  }

  /// Every node is counted, copies too: a few lines of aliases can stand for billions of values.
  void charge(const Setting& node, size_t depth) {
    if (depth > kMaxSettingDepth) {
      refuse(node.origin, fmt::format("the YAML nests more than {} levels deep", kMaxSettingDepth));
    }
    bytes_ += sizeof(Setting) + node.key.size() + node.text.size() + node.origin.file.size();
    if (bytes_ > kMaxTreeBytes) refuse(origin_, "the YAML has too many values, with its aliases expanded");
    for (const Setting& child : node.children) charge(child, depth + 1);
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    // YAML's merge key: the mapping's own keys win, then those of earlier sources.
    for (Setting& source : done.merged) {
      for (Setting& entry : source.children) {
        if (done.keys.emplace(entry.key, entry.origin).second) done.node.children.push_back(std::move(entry));
      }
    }
    add(std::move(done.node), done.anchor);
  }

  void add(Setting node, anchor_t anchor) {
    if (anchor != YAML::NullAnchor) remember(node, anchor);
    if (open_.empty()) {
      root_ = std::move(node);
    } else if (open_.back().node.kind == Kind::list) {
      open_.back().node.children.push_back(std::move(node));
    } else if (open_.back().key) {
      add_value(open_.back(), std::move(node));
    } else {
      add_key(open_.back(), std::move(node));
    }
  }

  void remember(const Setting& node, anchor_t anchor) {
    charge(node, 0);
    const bool in_root = open_.size() == 1 && open_[0].key && open_[0].key->text != "<<";
    anchors_[anchor] = {node, in_root ? std::optional(open_[0].node.children.size()) : std::nullopt};
  }

  static void add_key(Open& mapping, Setting key) {
    if (key.kind != Kind::scalar) refuse(key.origin, "a key must be a name, not null, a list or a mapping");
    if (const auto [first, is_new] = mapping.keys.emplace(key.text, key.origin); !is_new) {
      fail(Category::config, "the key {} is given twice: keep one\nfrom {}\nand {}", key.text,
           first->second.describe(), key.origin.describe());
    }
    mapping.key = std::move(key);
  }

  static void add_value(Open& mapping, Setting value) {
    const Setting key = *std::exchange(mapping.key, std::nullopt);
    value.key = key.text;
    value.origin = key.origin;
    if (key.text != "<<") return mapping.node.children.push_back(std::move(value));

    mapping.merged = value.kind == Kind::list ? value.children : std::vector{value};
    for (const Setting& source : mapping.merged) {
      if (source.kind != Kind::mapping) refuse(key.origin, "<< takes a mapping or a list of mappings");
    }
  }

  Origin origin_;
  Setting root_;
  std::vector<Open> open_;
  std::map<anchor_t, Anchored> anchors_;
  size_t bytes_ = 0;
};

}  // namespace

Setting parse_yaml_tree(const std::string& text, const Origin& origin) {
  // yaml-cpp would read one line, and so nothing at all if that starts with a comment.
  if (text.find('\r') != std::string::npos && text.find('\n') == std::string::npos)
    refuse(origin, "invalid YAML: its lines end in CR", "Save the file with LF or CRLF line ends, not CR.");
  try {
    // Without the end marker, yaml-cpp lets an unclosed quote swallow the rest of the file.
    std::istringstream stream(text + "\n...\n");
    YAML::Parser parser(stream);
    TreeBuilder builder(origin);
    parser.HandleNextDocument(builder);
    Setting root = builder.take_root();

    // A closing `---` opens one more document, which is empty.
    parser.HandleNextDocument(builder);
    const Setting next = builder.take_root();
    if (next.kind != Kind::null || parser) {
      refuse(next.origin, "the YAML goes on after its first document ends",
             "Remove the `---`, or check the indentation and the brackets.");
    }
    return root;
  } catch (const YAML::Exception& error) {
    refuse_syntax(error, text, origin);
  }
}

}  // namespace lockstep
