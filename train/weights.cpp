#include <algorithm>
#include <map>

#include <lockstep/train/weights.h>

namespace lockstep {
namespace {

constexpr int64_t kElementsAtATime = int64_t{1} << 20;

/// A block of a logical tensor that is one rank's duty.
struct Holding {
  size_t tensor;
  Block block;
  bool transposed;
  size_t address;  // in that rank's arena
  int rank;

  Block within(Range rows) const { return {intersect(block.rows, rows), block.columns}; }
};

std::vector<Holding> own_holdings(const Replica& replica) {
  std::map<std::string, size_t> indices;
  for (const LogicalTensor& tensor : replica.experiment.tensors) indices.emplace(tensor.name, indices.size());
  const ParameterStore& store = replica.program.store();
  std::vector<Holding> holdings;
  for (size_t i = 0; i < store.buckets().size(); ++i) {
    const Bucket& bucket = store.buckets()[i];
    const size_t start = replica.program.program().address_of(store.master().slice(bucket, bucket.duty));
    for (const Piece& piece : store.pieces_in(i, bucket.duty)) {
      holdings.push_back({indices.at(piece.tensor.name), piece.block, piece.transposed,
                          start + piece.offset * sizeof(float), replica.world.rank()});
    }
  }
  return holdings;
}

/// Reads a holding from the device, a band of rows at a time.
class HoldingReader {
 public:
  explicit HoldingReader(Executor& executor) : executor_(executor) {}

  void read(const Holding& holding, Range rows, std::vector<float>& values) {
    const int64_t width = holding.block.columns.count;
    const int64_t skipped = rows.first - holding.block.rows.first;
    if (!holding.transposed) {
      executor_.read(holding.address + skipped * width * sizeof(float), values.size() * sizeof(float),
                     values.data());
      return;
    }
    // Its rows are scattered all over it, so it is read whole, and kept until its last band.
    std::vector<float>& whole = transposed_[holding.address];
    if (whole.empty()) {
      std::vector<float> stored(holding.block.elements());
      executor_.read(holding.address, stored.size() * sizeof(float), stored.data());
      whole.resize(stored.size());
      Piece{.block = holding.block, .transposed = true}.extract(stored.data(), whole.data());
    }
    std::copy_n(&whole[skipped * width], values.size(), values.begin());
    if (rows.end() == holding.block.rows.end()) transposed_.erase(holding.address);
  }

 private:
  Executor& executor_;
  std::map<size_t, std::vector<float>> transposed_;
};

}  // namespace

void fill_buffer(Replica& replica, const FlatBuffer& buffer, const BlockSource& source) {
  const ParameterStore& store = replica.program.store();
  const FlatBuffer& working = store.working();
  const bool has_working_copy =
      buffer.state.state == store.master().state.state && working.state.spec.dtype != DType::f32;
  std::vector<float> values;
  std::vector<float> scratch(kElementsAtATime);
  for (size_t i = 0; i < store.buckets().size(); ++i) {
    const Bucket& bucket = store.buckets()[i];
    for (int64_t first = bucket.own.first; first < bucket.own.end(); first += kElementsAtATime) {
      const Range window = intersect({first, kElementsAtATime}, bucket.own);
      values.assign(window.count, 0);
      for (const Piece& piece : store.pieces_in(i, window)) {
        source(piece.tensor, piece.block, scratch.data());
        piece.fill(scratch.data(), values.data());
      }
      replica.executor.write(buffer.slice(bucket, window), values.data());
      if (!has_working_copy) continue;
      convert(values.data(), DType::f32, scratch.data(), working.state.spec.dtype, values.size());
      replica.executor.write(working.slice(bucket, window), scratch.data());
    }
  }
}

BlockSource fresh_weights(uint64_t seed) {
  return [seed](const LogicalTensor& tensor, const Block& block, float* values) {
    initialise(tensor, block, seed, values);
  };
}

void stream_weights(Replica& replica, const std::function<void(std::span<const float>)>& visit) {
  const World& world = replica.world;
  const std::vector<LogicalTensor>& tensors = replica.experiment.tensors;
  std::vector<std::vector<Holding>> holdings(tensors.size());  // on the first rank, everyone's
  const auto note = [&](const std::vector<Holding>& some) {
    for (const Holding& holding : some) holdings[holding.tensor].push_back(holding);
  };
  const std::vector<Holding> own = own_holdings(replica);
  if (!world.is_first()) note(own);
  world.visit_on_first(own, note);

  HoldingReader reader(replica.executor);
  std::vector<float> band;
  std::vector<float> values;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const int64_t width = tensors[i].columns();
    const int64_t rows_at_a_time = ceil_div(kElementsAtATime, width);
    for (int64_t first = 0; first < tensors[i].rows(); first += rows_at_a_time) {
      const Range rows = intersect({first, rows_at_a_time}, {0, tensors[i].rows()});
      if (world.is_first()) band.resize(rows.count * width);
      for (const Holding& holding : holdings[i]) {
        const Block part = holding.within(rows);
        values.resize(part.elements());
        if (values.empty()) continue;
        if (holding.rank == world.rank()) {
          reader.read(holding, part.rows, values);
        } else {
          world.receive(std::as_writable_bytes(std::span(values)), holding.rank);
        }
        if (!world.is_first()) world.send(std::as_bytes(std::span(values)), 0);
        for (int64_t row = 0; world.is_first() && row < part.rows.count; ++row) {
          std::copy_n(&values[row * part.columns.count], part.columns.count,
                      &band[(part.rows.first - first + row) * width + part.columns.first]);
        }
      }
      if (world.is_first()) visit(band);
    }
  }
}

}  // namespace lockstep
