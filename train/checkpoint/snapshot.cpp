#include <algorithm>
#include <cmath>
#include <cstring>

#include <lockstep/core/activity.h>
#include <lockstep/data/safetensors.h>
#include <lockstep/train/checkpoint/manifest.h>
#include <lockstep/train/checkpoint/snapshot.h>

namespace lockstep {

size_t Snapshot::bytes(const RankProgram& program, const Config& config) {
  if (program.target().kind == DeviceKind::cpu && config.checkpoint.every == 0) return 0;
  size_t elements = 0;
  for (const LastingPart& part : program.optimizer()->lasting()) elements += part.bucket().duty.count;
  return elements * sizeof(float);
}

Snapshot::Snapshot(Replica& replica) : replica_(replica), optimizer_(*replica.program.optimizer()) {
  const Config& config = replica.experiment.config;
  if (const size_t size = bytes(replica.program, config); size > 0) {
    memory_ = replica.executor.device().allocate_staging(size);
    if (config.checkpoint.every > 0) std::memset(memory_.get(), 0, size);  // spares training the page faults
  }
  int64_t elements = 0;
  for (const LastingPart& part : optimizer_.lasting()) {
    const Range duty = part.bucket().duty;
    if (duty.count == 0) continue;
    const float* start = is_copy()
                             ? values() + elements
                             : reinterpret_cast<const float*>(replica.executor.address_of(part.part(duty)));
    for (const Piece& piece : part.store->pieces_in(part.index, duty))
      entries_.push_back({part.kind, start, piece});
    elements += duty.count;
  }
}

void Snapshot::take() {
  if (!is_copy()) return;
  Executor& executor = replica_.executor;
  float* to = values();
  for (const LastingPart& part : optimizer_.lasting()) {
    const Range duty = part.bucket().duty;
    if (duty.count == 0) continue;
    const StateRef source = part.part(duty);
    executor.device().copy(to, executor.address_of(source), source.spec.bytes());
    to += duty.count;
  }
  executor.drain();
}

void Snapshot::write(const std::filesystem::path& file) const {
  std::vector<SafetensorsWriter::Entry> header;
  for (const auto& [kind, start, piece] : entries_) {
    const auto [rows, columns] = piece.block;
    const BlockName name{fmt::format("{}/{}", kind, piece.tensor.name), rows.first, columns.first};
    header.push_back({name.to_string(), {DType::f32, {rows.count, columns.count}}});
  }

  SafetensorsWriter writer(file, header);
  std::vector<float> transposed;
  for (const auto& [kind, start, piece] : entries_) {
    std::span<const float> block(start + piece.offset, piece.block.elements());
    if (!std::ranges::all_of(block, [](float value) { return std::isfinite(value); })) {
      fail(Category::numerical,
           "{}/{} holds a NaN or an infinity, so no checkpoint is written\n"
           "Run again with faults.detect_anomaly=true to find the op that makes it.",
           kind, piece.tensor.name);
    }
    if (piece.tensor.is_transposed) {
      transposed.resize(block.size());
      piece.extract(start, transposed.data());
      block = transposed;
    }
    writer.append(std::as_bytes(block));
    activity::beat();
  }
  writer.finish();
}

}  // namespace lockstep
