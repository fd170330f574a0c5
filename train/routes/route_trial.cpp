#include <cstring>

#include <lockstep/core/base/clock.h>
#include <lockstep/train/routes/difference.h>
#include <lockstep/train/routes/route_trial.h>
#include <lockstep/train/routes/trial_inputs.h>

namespace lockstep {
namespace {

constexpr size_t kTrialStagingBytes = size_t{4} << 20;
constexpr int kTrialRepeats = 2;

/// A NaN in every floating-point type, so that whatever is read or left unwritten shows.
constexpr auto kNotANumber = [] {
  std::array<std::byte, 4096> bytes{};
  bytes.fill(std::byte{0xFF});
  return bytes;
}();

constexpr size_t kAttentionGradientInputs = 4;  // qkv, out, lse and dout

bool is_attention_gradient(const Op& op) {
  return dynamic_cast<const AttentionBackward*>(&op) != nullptr;
}

bool draws_own_masks(FastRoute route, const RouteCall& call) {
  return route == FastRoute::cudnn_attention && attention_options(*call.op)->dropout.active();
}

RouteCall without_dropout(RouteCall call) {
  AttentionOptions options = *attention_options(*call.op);
  options.dropout = {};
  std::vector<TensorSpec>& inputs = call.signature.inputs;
  if (is_attention_gradient(*call.op)) {
    call.op = std::make_shared<AttentionBackward>(options);
    inputs.erase(inputs.begin() + kAttentionGradientInputs);
  } else {
    call.op = std::make_shared<Attention>(options);
    inputs.erase(inputs.begin() + 1);
  }
  call.family += " without dropout";
  return call;
}

}  // namespace

RouteTrials::RouteTrials(Device& device, RouteSwitch& routes)
    : device_(device),
      routes_(routes),
      staging_(device.allocate_staging(kTrialStagingBytes)),
      done_(device.create_event()) {}

std::optional<RouteFailure> RouteTrials::run(const RouteCall& call) {
  const auto fastest_in = [&](const RouteSet& set) -> std::optional<FastRoute> {
    const auto found = std::ranges::find_if(call.routes, [&](FastRoute route) { return set.has(route); });
    return found != call.routes.end() ? std::optional(*found) : std::nullopt;
  };
  const std::optional<FastRoute> first_choice = fastest_in(routes_.allowed);
  if (!first_choice) return std::nullopt;
  activity::begin("checking its GPU's fast routes");
  routes_.taken = {};
  Kernel fast;
  try {
    fast = device_.compile(*call.op, call.signature);
  } catch (const Error& error) {
    return blame(*first_choice, error);
  }
  const std::optional<FastRoute> route = fastest_in(routes_.taken);
  if (!route || !tried_.emplace(*route, call.family, call.signature.inputs[0].shape).second)
    return std::nullopt;

  if (std::optional<RouteFailure> failure = try_route(*route, call, fast)) return failure;
  passed_.insert(*route);
  return draws_own_masks(*route, call) ? run(without_dropout(call)) : std::nullopt;
}

std::optional<RouteFailure> RouteTrials::try_route(FastRoute route, const RouteCall& call,
                                                   const Kernel& fast) {
  // The plain kernels run first, so that a GPU which fails them does not cost the job a sound route.
  const std::vector<Memory> inputs = make_inputs(call);
  const Signature& signature = call.signature;
  const bool is_comparable = !draws_own_masks(route, call);
  Results wanted = is_comparable ? results_of(compile_plain(*call.op, signature), call, inputs) : Results();
  try {
    const Results got = results_of(fast, call, inputs);
    for (size_t i = 0; i < got.size(); ++i) {
      // Against itself, a result need only be finite.
      if (const auto difference = find_difference(got[i], is_comparable ? wanted[i] : got[i],
                                                  signature.outputs[i].dtype, signature.inputs[0].dtype))
        return RouteFailure{route, fmt::format("in {}, {}", to_string(signature.outputs[i]), *difference)};
    }
    wanted.clear();
    for (int repeat = 0; repeat < kTrialRepeats; ++repeat) {
      if (results_of(fast, call, inputs) != got)
        return RouteFailure{route, "the same inputs give other bits from call to call"};
    }
  } catch (const Error& error) {
    return blame(route, error);
  }
  return std::nullopt;
}

RouteFailure RouteTrials::blame(FastRoute route, const Error& error) {
  if (error.category != Category::device) throw error;
  RouteFailure failure{route, error.message};
  try {
    synchronize();
  } catch (const Error& later) {
    if (later.category != Category::device) throw;
    failure.broke_the_gpu = true;
  }
  return failure;
}

Kernel RouteTrials::compile_plain(const Op& op, const Signature& signature) {
  const RouteSet allowed = std::exchange(routes_.allowed, {});
  Kernel plain = device_.compile(op, signature);
  routes_.allowed = allowed;
  return plain;
}

std::vector<Memory> RouteTrials::make_inputs(const RouteCall& call) {
  const std::vector<TensorSpec>& specs = call.signature.inputs;
  std::vector<Memory> inputs(specs.size());
  const auto make = [&](size_t i) {
    inputs[i] = filled(specs[i].bytes(), trial_input(*call.op, call.signature, i));
  };
  if (!is_attention_gradient(*call.op)) {
    for (size_t i = 0; i < specs.size(); ++i) make(i);
    return inputs;
  }

  // Its out and lse must be what the forward pass gives.
  Signature signature{{}, {specs[1], specs[2]}, {false, false}};
  std::vector<const void*> addresses;
  for (size_t i = 0; i < specs.size(); i = std::max(i + 1, kAttentionGradientInputs)) {
    make(i);
    signature.inputs.push_back(specs[i]);
    addresses.push_back(inputs[i].get());
  }
  const Attention forward(*attention_options(*call.op));
  std::ranges::move(launch(compile_plain(forward, signature), forward, signature, addresses),
                    inputs.begin() + 1);
  make(kAttentionGradientInputs - 1);
  return inputs;
}

std::vector<Memory> RouteTrials::launch(const Kernel& kernel, const Op& op, const Signature& signature,
                                        const std::vector<const void*>& inputs) {
  std::vector<Memory> outputs;
  std::vector<void*> addresses;
  addresses.reserve(signature.outputs.size());
  for (const TensorSpec& spec : signature.outputs)
    addresses.push_back(outputs.emplace_back(filled(spec.bytes(), kNotANumber)).get());
  const size_t workspace_bytes = op.workspace_bytes(signature, device_.target());
  const Memory workspace = filled(workspace_bytes, kNotANumber);
  kernel({inputs, addresses, {workspace.get(), workspace_bytes}});
  synchronize();
  return outputs;
}

RouteTrials::Results RouteTrials::results_of(const Kernel& kernel, const RouteCall& call,
                                             const std::vector<Memory>& inputs) {
  std::vector<const void*> addresses(inputs.size());
  std::ranges::transform(inputs, addresses.begin(), &Memory::get);
  const std::vector<Memory> outputs = launch(kernel, *call.op, call.signature, addresses);
  Results results(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t bytes = call.signature.accumulates[i] ? 0 : call.signature.outputs[i].bytes();
    results[i].reserve(bytes);
    for (size_t done = 0; done < bytes; done += kTrialStagingBytes) {
      const size_t piece = std::min(kTrialStagingBytes, bytes - done);
      device_.copy(staging_.get(), outputs[i].get() + done, piece);
      synchronize();
      results[i].insert(results[i].end(), staging_.get(), staging_.get() + piece);
    }
  }
  return results;
}

Memory RouteTrials::filled(size_t bytes, std::span<const std::byte> pattern) {
  Memory memory = device_.allocate(bytes);
  const size_t period = std::min(bytes, pattern.size());
  for (size_t done = 0; done < period; done += kTrialStagingBytes) {
    const size_t piece = std::min(kTrialStagingBytes, period - done);
    std::memcpy(staging_.get(), pattern.data() + done, piece);
    device_.copy(memory.get() + done, staging_.get(), piece);
    synchronize();
  }
  for (size_t done = period; done < bytes; done *= 2)
    device_.copy(memory.get() + done, memory.get(), std::min(done, bytes - done));
  return memory;
}

void RouteTrials::synchronize() {
  device_.record(done_, Stream::compute);
  poll_until([&] { return device_.reached(done_); });
}

}  // namespace lockstep
