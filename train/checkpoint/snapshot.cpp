#include <algorithm>
#include <cmath>
#include <cstring>

#include <lockstep/core/activity.h>
#include <lockstep/data/safetensors.h>
#include <lockstep/train/checkpoint/manifest.h>
#include <lockstep/train/checkpoint/snapshot.h>

namespace lockstep {

size_t Snapshot::bytes(const Optimizer& optimizer) {
  size_t elements = 0;
  for (const LastingPart& part : optimizer.lasting()) elements += part.bucket().duty.count;
  return elements * sizeof(float);
}

Snapshot::Snapshot(Replica& replica, bool often)
    : replica_(replica), optimizer_(*replica.program.optimizer()) {
  int64_t elements = 0;
  for (const LastingPart& part : optimizer_.lasting()) {
    for (const Piece& piece : part.store->pieces_in(part.index, part.bucket().duty))
      entries_.emplace_back(Entry{part.kind, piece}).piece.offset += elements;
    elements += part.bucket().duty.count;
  }
  memory_ = replica.executor.device().allocate_staging(bytes(optimizer_));
  if (often) std::memset(memory_.get(), 0, bytes(optimizer_));
}

void Snapshot::take() {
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
  for (const auto& [kind, piece] : entries_) {
    const auto [rows, columns] = piece.block;
    const BlockName name{fmt::format("{}/{}", kind, piece.tensor.name), rows.first, columns.first};
    header.push_back({name.to_string(), {DType::f32, {rows.count, columns.count}}});
  }

  SafetensorsWriter writer(file, header);
  std::vector<float> transposed;
  for (const auto& [kind, piece] : entries_) {
    std::span<const float> block(values() + piece.offset, piece.block.elements());
    if (!std::ranges::all_of(block, [](float value) { return std::isfinite(value); })) {
      fail(Category::numerical,
           "{}/{} holds a NaN or an infinity, so no checkpoint is written\n"
           "Run again with faults.detect_anomaly=true to find the op that makes it.",
           kind, piece.tensor.name);
    }
    if (piece.tensor.is_transposed) {
      transposed.resize(block.size());
      piece.extract(values(), transposed.data());
      block = transposed;
    }
    writer.append(std::as_bytes(block));
    activity::beat();
  }
  writer.finish();
}

}  // namespace lockstep
