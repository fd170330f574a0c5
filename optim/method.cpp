#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/registry.h>
#include <lockstep/optim/method.h>
#include <lockstep/optim/rules.h>

namespace lockstep {
namespace {

Registry<std::function<Method(const Settings&)>>& method_registry() {
  static Registry<std::function<Method(const Settings&)>> registry;
  return registry;
}

void register_built_in_methods() {
  method_registry().add("adamw",
                        [](const Settings& settings) { return Method::fused_adam(read_adam(settings)); });
  method_registry().add("adam", [](const Settings& settings) {
    AdamWOptions options = read_adam(settings);
    options.decays_through_gradient = true;
    return Method::fused_adam(options);
  });
  register_optimizer("sgd", sgd_rule);
  register_optimizer("lion", lion_rule);
  register_optimizer("lamb", lamb_rule);
  method_registry().add("muon", [](const Settings& settings) {
    return Method{
        .rule = muon_rule(settings),
        .rest = Method::Rest{
            read_adam(settings),
            settings.find<double>(
                may_change_with_notice(
                    "adamw_lr", "The rate of vectors, embeddings and the LM head, which get AdamW", "`lr`"),
                kFactor)}};
  });
}

}  // namespace

void register_optimizer(std::string name, std::function<UpdateRule(const Settings&)> build) {
  method_registry().add(std::move(name), [build = std::move(build)](const Settings& settings) {
    return Method{build(settings)};
  });
}

Method Method::read(const Settings& settings) {
  register_built_in_methods();
  Method method = method_registry().choose(settings, about("type", "The update rule"), "adamw")(settings);
  for (const std::string& name : method.rule.state) {
    const bool is_plain =
        !name.empty() && name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
    if (!is_plain || name == kWeightKind || name == kAverageKind ||
        std::ranges::count(method.rule.state, name) > 1)
      settings.refuse(
          "type", fmt::format("that optimizer names its state '{}', which is taken or not allowed", name));
  }
  return method;
}

Method Method::fused_adam(const AdamWOptions& options) {
  return {{{"first_moment", "second_moment"}}, options};
}

}  // namespace lockstep
