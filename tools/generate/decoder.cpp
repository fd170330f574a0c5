#include <malloc.h>

#include <lockstep/core/settings/units.h>
#include <lockstep/tools/generate/decoder.h>
#include <lockstep/train/routes/route_check.h>

namespace lockstep {

Decoder::HeadStart::HeadStart(const Settings& model, const WeightSource& weights, const Options& options,
                              size_t room) {
  std::packaged_task task([room, parameters = GenerationProgram::parameters(model, options), weights,
                           precision = options.precision](const std::stop_token& stop) {
    std::vector<PackedWeight> packed;
    size_t bytes = 0;
    for (const ParameterSpec& spec : parameters) {
      bytes += spec.held_as(precision).bytes();
      if (bytes > room) break;
      packed.push_back(pack_weight(spec, precision, weights, stop));
    }
    return packed;
  });
  packed_ = task.get_future();
  thread_ = std::jthread(std::move(task));
}

std::vector<PackedWeight> Decoder::HeadStart::stop() {
  thread_.request_stop();
  return packed_.get();
}

Decoder::Decoder(const Settings& model, const WeightSource& weights, const Options& options,
                 const World& world, const Backend& backend, std::vector<PackedWeight> head_start)
    : options_(options), built_(model, options, backend.device->target()) {
  Device& device = *backend.device;
  const bool is_gpu = device.target().kind == DeviceKind::cuda;
  if (const size_t available = backend.available_bytes(); built_.program.arena_bytes > available) {
    fail(Category::memory,
         "the model and its cache need {}, and {} has {}\nLower --batch-size or --max-tokens, or use "
         "--quantize or --precision bf16.",
         format_size(built_.program.arena_bytes), is_gpu ? "the GPU" : "the host", format_size(available));
  }
  check_routes(built_.program, world, backend);
  executor_.emplace(built_.program, device, nullptr, /*capture=*/true);
  fill_constants(*executor_, built_.constants);
  for (const FrozenWeight& weight : built_.weights->apart) {
    const bool has_start = weight.parameter < head_start.size() && !head_start[weight.parameter].empty();
    fill_weight(*executor_, weight, weights,
                has_start ? std::move(head_start[weight.parameter]) : PackedWeight());
    if (has_start) malloc_trim(0);  // or the host would hold the weights twice
  }
  host_input_ = device.allocate_staging(built_.passes.back().input.spec.bytes());
  host_logits_ = device.allocate_staging(built_.logits.spec.bytes());
}

void Decoder::run(std::span<const Token> tokens) {
  expect(tokens.size() <= most_tokens(), "the tokens fit one pass");
  const int section = tokens.size() <= built_.passes[0].tokens ? 0 : 1;
  const auto& [size, input] = built_.passes[section];
  auto* words = reinterpret_cast<int32_t*>(host_input_.get());
  int32_t* last_tokens = words + GenerationProgram::Pass::kFields * size;
  std::fill_n(last_tokens, options_.slots, 0);
  for (size_t i = 0; i < size; ++i) {
    const Token token = i < tokens.size() ? tokens[i] : Token();
    words[i] = token.id;
    words[size + i] = token.slot;
    words[2 * size + i] = token.position;
    words[3 * size + i] = token.is_long ? 1 : 0;
    if (token.slot >= 0) last_tokens[token.slot] = static_cast<int32_t>(i);
  }
  Device& device = executor_->device();
  device.copy(executor_->address_of(input), words, input.spec.bytes());
  executor_->run({section});
  device.copy(host_logits_.get(), executor_->address_of(built_.logits), built_.logits.spec.bytes());
  executor_->drain();
}

std::span<const float> Decoder::logits(int slot) const {
  return {reinterpret_cast<const float*>(host_logits_.get()) + slot * built_.logits.spec.columns(),
          static_cast<size_t>(built_.vocabulary)};
}

}  // namespace lockstep
