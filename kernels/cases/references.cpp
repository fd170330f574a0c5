#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

#include <lockstep/kernels/cases/references.h>

namespace lockstep::cases::reference {
namespace {

double apply(ActivationKind kind, double x) {
  using std::numbers::pi;
  if (kind == ActivationKind::relu) return x < 0 ? 0 : x;
  if (kind == ActivationKind::silu) return x / (1 + std::exp(-x));
  if (kind == ActivationKind::gelu_erf) return x / 2 * (1 + std::erf(x / std::sqrt(2.0)));
  return x / 2 * (1 + std::tanh(std::sqrt(2 / pi) * (x + 0.044715 * x * x * x)));
}

std::span<const double> row_of(const Array& matrix, int64_t row) {
  return std::span(matrix.values).subspan(row * matrix.spec.columns(), matrix.spec.columns());
}

double log_sum_exp(std::span<const double> values) {
  double largest = -HUGE_VAL;
  for (const double value : values) largest = std::max(largest, value);
  double sum = 0;
  for (const double value : values) sum += std::exp(value - largest);
  return largest + std::log(sum);
}

// What dropout multiplies element `bit` of a group by: 0 or 1 / (1 - p).
double dropout_factor(DropoutSite site, const Array& counters, int64_t sample, uint64_t group, int64_t bit) {
  const auto word = [&](int i) { return static_cast<uint32_t>(static_cast<int32_t>(counters.values[i])); };
  const uint32_t kept = site.kept({word(0), word(1), word(2), word(3)}, static_cast<uint32_t>(sample), group);
  return (kept >> bit & 1) / (1.0 - site.probability);
}

// The token's place in the shard, or -1.
int64_t place_in(VocabularyShard shard, double token) {
  const int64_t place = static_cast<int64_t>(token) - shard.first;
  return place >= 0 && place < shard.count ? place : -1;
}

}  // namespace

Results identity(const Arrays& inputs) {
  return {inputs[0].values};
}

Results add(const Arrays& inputs) {
  Values sum = inputs[0].values;
  for (size_t i = 0; i < sum.size(); ++i) sum[i] += inputs[1].values[i];
  return {sum};
}

Reference activation(ActivationKind kind) {
  return [=](const Arrays& inputs) -> Results {
    Values y = inputs[0].values;
    for (double& value : y) value = apply(kind, value);
    return {y};
  };
}

Reference glu(ActivationKind kind) {
  return [=](const Arrays& inputs) -> Results {
    const int64_t half = inputs[0].spec.columns() / 2;
    Values y;
    for (int64_t row = 0; row < inputs[0].spec.rows(); ++row) {
      const auto x = row_of(inputs[0], row);
      for (int64_t i = 0; i < half; ++i) y.push_back(apply(kind, x[i]) * x[half + i]);
    }
    return {y};
  };
}

Reference dropout(DropoutSite site) {
  return [=](const Arrays& inputs) -> Results {
    Values y = inputs[0].values;
    const int64_t sample_size = std::ssize(y) / inputs[0].spec.shape[0];
    for (int64_t i = 0; i < std::ssize(y); ++i) {
      const int64_t element = i % sample_size;
      const double factor = dropout_factor(site, inputs[1], i / sample_size, element / DropoutSite::kGroup,
                                           element % DropoutSite::kGroup);
      y[i] = factor == 0 ? 0 : y[i] * factor;
    }
    return {y};
  };
}

// By its definition: x is put in its place in a batch of zeros, and the whole batch is dropped.
Reference dropout(DropoutSite site, Dropout::Window window) {
  return [=](const Arrays& inputs) -> Results {
    const auto& [spec, x] = inputs[0];
    const int64_t samples = (window.first + spec.elements()) / window.sample_size + 1;
    Array batch{{spec.dtype, {samples, window.sample_size}}, Values(samples * window.sample_size)};
    std::ranges::copy(x, batch.values.begin() + window.first);
    const Values y = dropout(site)({batch, inputs[1]})[0];
    return {Values(y.begin() + window.first, y.begin() + window.first + spec.elements())};
  };
}

Reference join_columns(const JoinColumns& op) {
  return [=](const Arrays& inputs) -> Results {
    Values y;
    for (int64_t row = 0; row < inputs[0].spec.rows(); ++row) {
      for (const auto& [input, first, count] : op.parts) {
        for (int64_t i = 0; i < count; ++i) y.push_back(row_of(inputs[input], row)[first + i]);
      }
    }
    return {y};
  };
}

Reference matmul(Transpose transpose) {
  return [=](const Arrays& inputs) -> Results {
    const auto& [a_spec, a] = inputs[0];
    const Values& b = inputs[1].values;
    const int64_t k = transpose == Transpose::a ? a_spec.rows() : a_spec.columns();
    const int64_t m = std::ssize(a) / k;
    const int64_t n = std::ssize(b) / k;
    Values product;
    for (int64_t i = 0; i < m; ++i) {
      for (int64_t j = 0; j < n; ++j) {
        double sum = inputs.size() == 3 ? inputs[2].values[j] : 0;
        for (int64_t p = 0; p < k; ++p) {
          sum += a[transpose == Transpose::a ? p * m + i : i * k + p] *
                 b[transpose == Transpose::b ? j * k + p : p * n + j];
        }
        product.push_back(sum);
      }
    }
    return {product};
  };
}

Results column_sum(const Arrays& inputs) {
  Values sums(inputs[0].spec.columns());
  for (size_t i = 0; i < inputs[0].values.size(); ++i) sums[i % sums.size()] += inputs[0].values[i];
  return {sums};
}

Reference norm(const Norm& op) {
  return [=](const Arrays& inputs) {
    Array x = inputs[0];
    if (op.adds_residual) x.values = add(inputs)[0];
    if (x.spec.dtype != DType::f32) x.values = rounded(x.values, x.spec.dtype);
    const bool centres = op.kind == NormKind::layer;
    const auto width = static_cast<double>(x.spec.columns());
    Values y;
    Values stats;
    for (int64_t index = 0; index < x.spec.rows(); ++index) {
      const auto row = row_of(x, index);
      double mean = 0;
      for (const double value : row) mean += centres ? value / width : 0;
      double variance = 0;
      for (const double value : row) variance += (value - mean) * (value - mean) / width;
      const double inverse = 1 / std::sqrt(variance + op.epsilon);
      stats.insert(stats.end(), {mean, inverse});
      for (size_t i = 0; i < row.size(); ++i) {
        const double bias = centres ? inputs.back().values[i] : 0;
        y.push_back((row[i] - mean) * inverse * (inputs[op.gain_index()].values[i] + op.gain_offset) + bias);
      }
    }
    return op.adds_residual ? Results{y, stats, x.values} : Results{y, stats};
  };
}

Reference rope(const Rope& op) {
  return [=](const Arrays& inputs) -> Results {
    const auto& [spec, x] = inputs[0];
    const int64_t half = inputs[1].spec.columns() / 2;
    Values y = x;
    for (int64_t token = 0; token < spec.rows(); ++token) {
      const auto table = row_of(inputs[1], token % spec.shape[1]);
      for (int64_t head = 0; head < op.layout.heads + op.layout.kv_heads; ++head) {
        for (int64_t i = 0; i < half; ++i) {
          const int64_t low = token * spec.columns() + head * op.layout.head_dim + i;
          const double cosine = table[i];
          const double sine = op.inverse ? -table[half + i] : table[half + i];
          y[low] = x[low] * cosine - x[low + half] * sine;
          y[low + half] = x[low + half] * cosine + x[low] * sine;
        }
      }
    }
    return {y};
  };
}

Reference attention(const AttentionOptions& options) {
  return [=](const Arrays& inputs) -> Results {
    const auto [heads, kv_heads, head_dim] = options.layout;
    const int64_t batch = inputs[0].spec.shape[0];
    const int64_t length = inputs[0].spec.shape[1];
    Values out(batch * length * heads * head_dim);
    Values lse;
    for (int64_t sample = 0; sample < batch; ++sample) {
      const auto vector = [&](int64_t token, int64_t packed_head) {
        return &row_of(inputs[0], sample * length + token)[packed_head * options.layout.head_dim];
      };
      const int64_t unpadded =
          options.padded ? std::clamp<int64_t>(static_cast<int64_t>(inputs.back().values[sample]), 1, length)
                         : length;
      for (int64_t head = 0; head < heads; ++head) {
        const int64_t key_head = heads + head / (heads / kv_heads);
        for (int64_t query = 0; query < unpadded; ++query) {
          const int64_t last = options.bidirectional ? unpadded - 1 : query;
          int64_t first = 0;
          if (options.in_documents)
            first = query - static_cast<int64_t>(row_of(inputs.back(), sample)[query]);
          if (options.window > 0) first = std::max(first, query - options.window + 1);
          Values scores;
          for (int64_t key = first; key <= last; ++key) {
            const double* q = vector(query, head);
            scores.push_back(options.scale *
                             std::transform_reduce(q, q + head_dim, vector(key, key_head), 0.0));
          }
          lse.push_back(log_sum_exp(scores));
          double* result = &out[((sample * length + query) * heads + head) * head_dim];
          for (int64_t key = first; key <= last; ++key) {
            const uint64_t group = attention_group(options.first_head + head, query, key, length);
            const double factor =
                options.dropout.active()
                    ? dropout_factor(options.dropout, inputs[1], sample, group, key % DropoutSite::kGroup)
                    : 1;
            if (factor == 0) continue;
            const double weight = factor * std::exp(scores[key - first] - lse.back());
            const double* value = vector(key, key_head + kv_heads);
            for (int i = 0; i < head_dim; ++i) result[i] += weight * value[i];
          }
        }
        lse.insert(lse.end(), length - unpadded, 0.0);
      }
    }
    return {out, lse};
  };
}

Reference embedding(VocabularyShard shard) {
  return [=](const Arrays& inputs) -> Results {
    Values rows;
    for (const double id : inputs[1].values) {
      const int64_t place = place_in(shard, id);
      for (int64_t i = 0; i < inputs[0].spec.columns(); ++i) {
        rows.push_back(place < 0 ? 0 : row_of(inputs[0], place)[i]);
      }
    }
    return {rows};
  };
}

Reference embedding_backward(const EmbeddingBackward& op) {
  return [=](const Arrays& inputs) -> Results {
    const int64_t width = inputs[0].spec.columns();
    Values table(op.table_rows * width);
    for (int64_t row = 0; row < inputs[0].spec.rows(); ++row) {
      const int64_t place = place_in(op.shard, inputs[1].values[row]);
      if (place < 0) continue;
      for (int64_t i = 0; i < width; ++i) table[place * width + i] += inputs[0].values[row * width + i];
    }
    return {table};
  };
}

Reference logit_stats(VocabularyShard shard) {
  return [=](const Arrays& inputs) -> Results {
    Values stats;
    for (int64_t row = 0; row < inputs[0].spec.rows(); ++row) {
      const auto logits = row_of(inputs[0], row).first(shard.count);
      const int64_t place = place_in(shard, inputs[1].values[row]);
      stats.insert(stats.end(), {log_sum_exp(logits), place < 0 ? 0 : logits[place]});
    }
    return {stats};
  };
}

Reference logit_gradient(VocabularyShard shard) {
  return [=](const Arrays& inputs) -> Results {
    const auto& [spec, logits] = inputs[0];
    Values gradient(logits.size());
    for (int64_t row = 0; row < spec.rows(); ++row) {
      const double target = inputs[2].values[row];
      if (target < 0) continue;
      const double dloss = inputs[3].values[inputs[3].values.size() > 1 ? row : 0];
      for (int64_t i = 0; i < shard.count; ++i) {
        const int64_t at = row * spec.columns() + i;
        const double one_hot = i == place_in(shard, target) ? 1 : 0;
        gradient[at] = dloss * (std::exp(logits[at] - inputs[1].values[row]) - one_hot);
      }
    }
    return {gradient};
  };
}

Reference cross_entropy(std::vector<VocabularyShard> shards) {
  return [shards = std::move(shards)](const Arrays& inputs) -> Results {
    Values lse;
    double loss = 0;
    for (const double target : inputs.back().values) {
      Values logits;
      for (size_t i = 0; i < shards.size(); ++i) {
        const auto part = row_of(inputs[i], std::ssize(lse)).first(shards[i].count);
        logits.insert(logits.end(), part.begin(), part.end());
      }
      lse.push_back(log_sum_exp(logits));
      if (target >= 0) loss += lse.back() - logits[static_cast<size_t>(target)];
    }
    return {lse, {loss}};
  };
}

Results sum_squares(const Arrays& inputs) {
  double sum = 0;
  for (const double value : inputs[0].values) sum += value * value;
  return {{sum}};
}

Reference adamw(const AdamWOptions& options, const UpdateState& state) {
  return [=](const Arrays& inputs) {
    Results results;
    for (const Array& revised : std::span(inputs).subspan(2)) results.push_back(revised.values);
    if (state.skip != 0) return results;
    for (size_t i = 0; i < results[0].size(); ++i) {
      const double decay = results[0][i] * options.weight_decay;
      const bool is_adam = options.decays_through_gradient;
      const double g = inputs[0].values[i] * state.gradient_factor + (is_adam ? decay : 0);
      const double m = results[1][i] = options.beta1 * results[1][i] + (1 - options.beta1) * g;
      const double v = results[2][i] = options.beta2 * results[2][i] + (1 - options.beta2) * g * g;
      results[0][i] = results[0][i] - (is_adam ? 0 : state.learning_rate * decay) -
                      state.step_size * m / (std::sqrt(v) * state.second_correction + options.epsilon);
    }
    if (results.size() == 4) results[3] = results[0];
    return results;
  };
}

}  // namespace lockstep::cases::reference
