#include <algorithm>
#include <cmath>
#include <cstring>

#include <lockstep/compiler/plan/memory_need.h>
#include <lockstep/core/base/activity.h>
#include <lockstep/data/weights/safetensors.h>
#include <lockstep/train/checkpoint/manifest.h>
#include <lockstep/train/checkpoint/snapshot.h>

namespace lockstep {

Snapshot::Snapshot(Engine& engine) : engine_(engine), optimizer_(*engine.program.optimizer()) {
  const Config& config = engine.experiment.config;
  if (const size_t size = snapshot_bytes(engine.program, config); size > 0) {
    memory_ = engine.executor.device().allocate_staging(size);
    if (config.checkpoint.every > 0) std::memset(memory_.get(), 0, size);  // spares training the page faults
  }
  size_t bytes = 0;
  for (const LastingPart& part : optimizer_.lasting()) {
    const Range owned = part.bucket().owned;
    if (owned.count == 0) continue;
    const StateRef source = part.part(owned);
    const std::byte* start = is_copy() ? memory_.get() + bytes : engine.executor.address_of(source);
    for (const Piece& piece : part.store->pieces_in(part.index, owned))
      entries_.push_back({part.kind, start, source.spec.dtype, piece});
    bytes += source.spec.bytes();
  }
}

void Snapshot::take() {
  Executor& executor = engine_.executor;
  if (!is_copy()) return executor.drain();
  std::byte* to = memory_.get();
  for (const LastingPart& part : optimizer_.lasting()) {
    const Range owned = part.bucket().owned;
    if (owned.count == 0) continue;
    const StateRef source = part.part(owned);
    executor.device().copy(to, executor.address_of(source), source.spec.bytes());
    to += source.spec.bytes();
  }
  executor.drain();
}

void Snapshot::write(const std::filesystem::path& file) const {
  std::vector<SafetensorsWriter::Entry> header;
  for (const auto& [kind, start, dtype, piece] : entries_) {
    const auto [rows, columns] = piece.rectangle;
    const RectangleName name{fmt::format("{}/{}", kind, piece.tensor.name), rows.first, columns.first};
    header.push_back({name.to_string(), {DType::f32, {rows.count, columns.count}}});
  }

  SafetensorsWriter writer(file, header);
  std::vector<float> widened;
  std::vector<float> transposed;
  for (const auto& [kind, start, dtype, piece] : entries_) {
    const std::byte* first = start + piece.offset * size_of(dtype);
    std::span<const float> rectangle(reinterpret_cast<const float*>(first), piece.rectangle.elements());
    if (dtype != DType::f32) {
      widened.resize(rectangle.size());
      convert(first, dtype, widened.data(), DType::f32, widened.size());
      rectangle = widened;
    }
    if (!std::ranges::all_of(rectangle, [](float value) { return std::isfinite(value); })) {
      fail(Category::numerical,
           "{}/{} holds a NaN or an infinity, so no checkpoint is written\n"
           "Run again with faults.detect_anomaly=true to find the op that makes it.",
           kind, piece.tensor.name);
    }
    if (piece.tensor.is_transposed) {
      transposed.resize(rectangle.size());
      Piece{piece.tensor, piece.rectangle}.extract(rectangle.data(), transposed.data());
      rectangle = transposed;
    }
    writer.append(std::as_bytes(rectangle));
    activity::beat();
  }
  writer.finish();
}

}  // namespace lockstep
