#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>

#include <lockstep/core/activity.h>
#include <lockstep/data/safetensors.h>
#include <lockstep/train/checkpoint/manifest.h>
#include <lockstep/train/checkpoint/snapshot.h>

namespace lockstep {

Snapshot::Snapshot(Replica& replica, bool often) : replica_(replica) {
  choose_parts();
  const size_t bytes = kTensorKinds.size() * elements_ * sizeof(float);
  memory_ = replica.executor.device().allocate_staging(bytes);
  if (often) std::memset(memory_.get(), 0, bytes);
}

// Lays the pieces end to end and takes the rows that start in this replica's share of that line.
void Snapshot::choose_parts() {
  const Mesh& mesh = replica_.experiment.mesh;
  const ParameterStore& store = replica_.program.store();
  std::map<int64_t, const Piece*> pieces;  // by where they start in the store
  int64_t total = 0;
  for (size_t i = 0; i < store.parameters().size(); ++i) {
    if (!store.parameters()[i].sharded && mesh.tensor.index != 0) continue;
    for (const Piece& piece : store.parameters()[i].pieces) {
      pieces[store.first_element(i) + piece.offset] = &piece;
      total += piece.block.elements();
    }
  }

  const Range share = mesh.data.share(total);
  int64_t start = 0;
  for (const auto& [first_in_store, whole] : pieces) {
    Piece piece = *whole;
    Range& rows = piece.transposed ? piece.block.columns : piece.block.rows;
    const int64_t width = piece.transposed ? piece.block.rows.count : piece.block.columns.count;
    const auto rows_before = [&](int64_t point) {
      return std::min(rows.count, ceil_div(std::max<int64_t>(point - start, 0), width));
    };
    const int64_t first = rows_before(share.first);
    rows = {rows.first + first, rows_before(share.end()) - first};
    start += whole->block.elements();
    if (rows.count == 0) continue;
    piece.offset = 0;
    parts_.push_back({piece, first_in_store + first * width, elements_});
    elements_ += piece.block.elements();
  }
}

float* Snapshot::values_of(size_t kind, const Part& part) const {
  return reinterpret_cast<float*>(memory_.get()) + kind * elements_ + part.first_in_snapshot;
}

void Snapshot::take() {
  Executor& executor = replica_.executor;
  const auto buffers = replica_.program.lasting_buffers();
  // Neighbours go in one copy, which can bypass the cache and is up to twice as fast as many small ones.
  for (auto first = parts_.begin(), end = first; first != parts_.end(); first = end) {
    Range run{first->first_in_store, 0};
    while (end != parts_.end() && end->first_in_store == run.end())
      run.count += (end++)->piece.block.elements();
    for (size_t kind = 0; kind < buffers.size(); ++kind) {
      const StateRef source = buffers[kind].slice(run.first, {run.count});
      executor.device().copy(values_of(kind, *first), executor.address_of(source), source.spec.bytes());
    }
  }
  executor.drain();
}

void Snapshot::write(const std::filesystem::path& file) const {
  std::vector<SafetensorsWriter::Entry> entries;
  for (const std::string_view kind : kTensorKinds) {
    for (const Part& part : parts_) {
      const auto [rows, columns] = part.piece.block;
      const BlockName name{std::string(kind) + part.piece.tensor.name, rows.first, columns.first};
      entries.push_back({name.to_string(), {DType::f32, {rows.count, columns.count}}});
    }
  }

  SafetensorsWriter writer(file, entries);
  std::vector<float> transposed;
  for (size_t kind = 0; kind < kTensorKinds.size(); ++kind) {
    for (const Part& part : parts_) {
      std::span<const float> values(values_of(kind, part), part.piece.block.elements());
      if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
        fail(Category::numerical,
             "{}{} holds a NaN or an infinity, so no checkpoint is written\n"
             "Run again with faults.detect_anomaly=true to find the op that makes it.",
             kTensorKinds[kind], part.piece.tensor.name);
      }
      if (part.piece.transposed) {
        transposed.resize(values.size());
        part.piece.extract(values.data(), transposed.data());
        values = transposed;
      }
      writer.append(std::as_bytes(values));
      activity::beat();
    }
  }
  writer.finish();
}

}  // namespace lockstep
