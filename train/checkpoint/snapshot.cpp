#include <algorithm>
#include <cmath>
#include <cstring>

#include <lockstep/core/activity.h>
#include <lockstep/data/safetensors.h>
#include <lockstep/train/checkpoint/manifest.h>
#include <lockstep/train/checkpoint/snapshot.h>

namespace lockstep {

size_t Snapshot::bytes(const ParameterStore& store) {
  size_t elements = 0;
  for (const Bucket& bucket : store.buckets()) elements += bucket.duty.count;
  return kTensorKinds.size() * elements * sizeof(float);
}

Snapshot::Snapshot(Replica& replica, bool often) : replica_(replica) {
  const ParameterStore& store = replica.program.store();
  for (size_t i = 0; i < store.buckets().size(); ++i) {
    for (const Piece& piece : store.pieces_in(i, store.buckets()[i].duty))
      pieces_.emplace_back(piece).offset += elements_;
    elements_ += store.buckets()[i].duty.count;
  }
  memory_ = replica.executor.device().allocate_staging(bytes(store));
  if (often) std::memset(memory_.get(), 0, bytes(store));
}

float* Snapshot::values_of(size_t kind) const {
  return reinterpret_cast<float*>(memory_.get()) + kind * elements_;
}

void Snapshot::take() {
  Executor& executor = replica_.executor;
  const auto buffers = replica_.program.lasting_buffers();
  for (size_t kind = 0; kind < buffers.size(); ++kind) {
    float* to = values_of(kind);
    for (const Bucket& bucket : replica_.program.store().buckets()) {
      if (bucket.duty.count == 0) continue;
      const StateRef source = buffers[kind].part(bucket, bucket.duty);
      executor.device().copy(to, executor.address_of(source), source.spec.bytes());
      to += bucket.duty.count;
    }
  }
  executor.drain();
}

void Snapshot::write(const std::filesystem::path& file) const {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const std::string_view kind : kTensorKinds) {
    for (const Piece& piece : pieces_) {
      const auto [rows, columns] = piece.block;
      const BlockName name{std::string(kind) + piece.tensor.name, rows.first, columns.first};
      entries.push_back({name.to_string(), {DType::f32, {rows.count, columns.count}}});
    }
  }

  SafetensorsWriter writer(file, entries);
  std::vector<float> transposed;
  for (size_t kind = 0; kind < kTensorKinds.size(); ++kind) {
    for (const Piece& piece : pieces_) {
      std::span<const float> values(values_of(kind) + piece.offset, piece.block.elements());
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
        fail(Category::numerical,
             "{}{} holds a NaN or an infinity, so no checkpoint is written\n"
             "Run again with faults.detect_anomaly=true to find the op that makes it.",
             kTensorKinds[kind], piece.tensor.name);
      }
      if (piece.tensor.is_transposed) {
        transposed.resize(values.size());
        piece.extract(values_of(kind), transposed.data());
        values = transposed;
      }
      writer.append(std::as_bytes(values));
      activity::beat();
    }
  }
  writer.finish();
}

}  // namespace lockstep
