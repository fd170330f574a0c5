#pragma once

#include <cmath>

#include <lockstep/kernels/ops/recurrent/scan_memory.h>

// The scan in chunks, for both back ends. Within a chunk, let D[i, j] be the decay from token j to token i,
// which is zero across a border, a[i] that from the chunk's start, and e[j] that to its end. With S the state
// at its start:
//
//   T = (I + the part of β·D·(K Kᵀ) below the diagonal)⁻¹, or I without the delta rule
//   U = T (β·V) + W S,   where W = -T (β·a·K), or zero without the delta rule
//   out = a·(Q S) + (D·(Q Kᵀ)) U
//   the next S = a[last] S + (e·K)ᵀ U
//
// So only two products wait for the chunk before. A Team is a CPU's thread or a GPU's block. Each of its
// functions ends with all results visible to the whole team:
//
//   each(rows, columns, f)                  calls f(i, j)
//   sum_rows(rows, columns, term, put)      calls put(i, the sum of term(i, j))
//   fold_columns(rows, columns, step, put)  goes down each column with x = step(i, j, x) from 0, then put(j,
//   x) multiply(c, a, b), add_product(c, a, b) invert(a)                               makes (I + a)⁻¹ of an
//   `a` that is zero from its diagonal up load(tile, window), store(window, tile) copy from and to an
//   operand, with zeros beyond it
namespace lockstep {

/// A rectangle of an operand of any floating-point type.
struct ScanWindow {
  void* data;
  DType dtype;
  int64_t first;
  int rows, columns, step;
};

struct ScanCall {
  /// `args` are those of a Scan or of a ScanBackward.
  ScanCall(const ScanOptions& options, const ScanMemory& memory, DType dtype, const KernelArgs& args)
      : options(options),
        memory(memory),
        dtype(dtype),
        qkv(const_cast<void*>(args.inputs[0])),
        g(args.in<float>(1)),
        beta(args.in<float>(2)),
        out(memory.is_backward ? const_cast<void*>(args.inputs[3]) : args.outputs[0]),
        workspace(Scratch(args.workspace).take<float>(memory.floats())) {
    if (args.inputs.size() > (memory.is_backward ? 4 : 3))
      positions = args.in<int32_t>(args.inputs.size() - 1);
    if (!memory.is_backward) return;
    dqkv = args.outputs[0];
    dg = args.out<float>(1);
    dbeta = args.out<float>(2);
  }

  ScanOptions options;
  ScanMemory memory;
  DType dtype;
  void* qkv;
  const float *g, *beta;
  const int32_t* positions = nullptr;
  void* out;  ///< In backward, its gradient.
  float* workspace;
  void* dqkv = nullptr;
  float *dg = nullptr, *dbeta = nullptr;
};

constexpr float kScanNormEpsilon = 1e-6F;

/// A team's work on one chunk of one lane.
template <class Team>
class ScanChunk {
  static constexpr int kChunk = ScanMemory::kChunk;
  using ByKey = ScanMemory::ByKey;
  using ByValue = ScanMemory::ByValue;
  using Square = ScanMemory::Square;
  using ByToken = ScanMemory::ByToken;

 public:
  /// `place` is the lane's among those that are held.
  LOCKSTEP_HOST_DEVICE ScanChunk(const ScanCall& call, const Team& team, int lane, int place, int chunk)
      : call_(call), team_(team), lane_(lane), place_(place), chunk_(chunk) {}

  /// All that does not depend on the state.
  LOCKSTEP_HOST_DEVICE void prepare() const {
    const ScanTile q = tile(ByKey::q), k = tile(ByKey::k), v = tile(ByValue::v),
                   decays = tile(Square::decays);
    const float *beta = vector(ByToken::beta), *from_start = vector(ByToken::from_start);
    load_query_or_key(q, true, spare_vector(0));
    load_query_or_key(k, false, spare_vector(0));
    team_.load(v, in_qkv(call_.qkv, call_.options.value(head()), call_.options.value_dim));
    find_decays();

    const ScanTile scores = tile(Square::scores);
    team_.multiply(scores, q, k.transposed());
    team_.each(kChunk, kChunk, [=](int i, int j) { scores(i, j) *= decays(i, j); });
    scale_rows(tile(ByKey::k_to_end), k, [=](int i) { return decays(kChunk - 1, i); });
    scale_rows(is_delta() ? spare_by_value() : tile(ByValue::u), v, [=](int i) { return beta[i]; });
    if (is_delta()) {
      const ScanTile inverse = tile(Square::inverse);
      team_.multiply(inverse, k, k.transposed());
      team_.each(kChunk, kChunk,
                 [=](int i, int j) { inverse(i, j) *= decays(i, j) * (j < i ? beta[i] : 0); });
      team_.invert(inverse);
      team_.multiply(tile(ByValue::u), inverse, spare_by_value());
      scale_rows(spare_by_key(), k, [=](int i) { return -beta[i] * from_start[i]; });
      team_.multiply(tile(ByKey::w), inverse, spare_by_key());
    }
    if (!call_.memory.is_backward) return;
    team_.load(tile(ByValue::dout), in_out());
    team_.multiply(tile(ByValue::du), scores.transposed(), tile(ByValue::dout));
    scale_rows(spare_by_key(), q, [=](int i) { return from_start[i]; });
    team_.multiply(state_gradient(chunk_), spare_by_key().transposed(), tile(ByValue::dout));
  }

  /// From the first chunk to the last, for some of the values' columns.
  LOCKSTEP_HOST_DEVICE void carry(int first, int count) const {
    const ScanTile before = state(chunk_).band(first, count), u = tile(ByValue::u).band(first, count);
    const ScanTile after = state(chunk_ + 1).band(first, count);
    if (chunk_ == 0) clear(before);
    if (chunk_ > 0 && is_delta()) team_.add_product(u, tile(ByKey::w), before);
    if (is_last()) return;
    scale_rows(after, before, [kept = kept()](int) { return kept; });
    team_.add_product(after, tile(ByKey::k_to_end).transposed(), u);
  }

  LOCKSTEP_HOST_DEVICE void write_output() const {
    const ScanTile out = spare_by_value();
    scale_rows(spare_by_key(), tile(ByKey::q),
               [from_start = vector(ByToken::from_start)](int i) { return from_start[i]; });
    team_.multiply(out, tile(Square::scores), tile(ByValue::u));
    if (chunk_ > 0) team_.add_product(out, spare_by_key(), state(chunk_));
    team_.store(in_out(), out);
  }

  /// From the last chunk to the first.
  LOCKSTEP_HOST_DEVICE void carry_back(int first, int count) const {
    const ScanTile before = state_gradient(chunk_).band(first, count),
                   du = tile(ByValue::du).band(first, count);
    const ScanTile after = state_gradient(chunk_ + 1).band(first, count);
    if (is_last()) {
      clear(after);
    } else {
      team_.add_product(du, tile(ByKey::k_to_end), after);
    }
    if (chunk_ == 0) return;
    team_.each(before.rows, count, [=, kept = kept()](int i, int j) { before(i, j) += kept * after(i, j); });
    if (is_delta()) team_.add_product(before, tile(ByKey::w).transposed(), du);
  }

  /// Those of q and k stay in the workspace.
  LOCKSTEP_HOST_DEVICE void find_gradients() const {
    const ScanTile v = tile(ByValue::v), dr = is_delta() ? spare_by_value() : tile(ByValue::du);
    const float* beta = vector(ByToken::beta);
    float *dlog = spare_vector(0), *dbeta = spare_vector(1);  // the first is by the running sum of g
    through_output_and_state(dlog);
    if (is_delta()) team_.multiply(dr, tile(Square::inverse).transposed(), tile(ByValue::du));
    team_.sum_rows(
        kChunk, v.columns, [=](int i, int j) { return dr(i, j) * v(i, j); },
        [=](int i, float sum) { dbeta[i] = sum; });
    if (is_delta()) through_delta_rule(dr, dlog, dbeta);
    scale_rows(dr, dr, [=](int i) { return beta[i]; });
    team_.store(in_qkv(call_.dqkv, call_.options.value(head()), call_.options.value_dim), dr);

    const float* decay = vector(ByToken::decay);
    const int64_t first = first_gate(), step = call_.options.heads;
    team_.each(1, tokens(), [=, to_dg = call_.dg, to_dbeta = call_.dbeta](int, int token) {
      float sum = 0;
      for (int later = kChunk - 1; later >= token; --later) sum += dlog[later];
      to_dg[first + token * step] = decay[token] == 0 ? 0 : sum;
      to_dbeta[first + token * step] = dbeta[token];
    });
  }

  /// For the first head of a group, once all of them have found their gradients.
  LOCKSTEP_HOST_DEVICE void add_up_group(bool of_queries) const {
    const ScanTile sum = gradient(lane_, of_queries);
    for (int member = 1; member < call_.options.group(); ++member)
      team_.each(kChunk, sum.columns,
                 [=, term = gradient(lane_ + member, of_queries)](int i, int j) { sum(i, j) += term(i, j); });
    if (is_delta()) {
      const ScanTile x = spare_by_key();
      float *factors = spare_vector(0), *along = spare_vector(1);
      load_query_or_key(x, of_queries, factors);
      const auto squared_length = static_cast<float>(of_queries ? call_.options.key_dim : 1);
      team_.sum_rows(
          kChunk, x.columns, [=](int i, int j) { return sum(i, j) * x(i, j); },
          [=](int i, float dot) { along[i] = dot * squared_length; });
      team_.each(kChunk, x.columns,
                 [=](int i, int j) { sum(i, j) = (sum(i, j) - x(i, j) * along[i]) * factors[i]; });
    }
    team_.store(query_or_key_in(call_.dqkv, of_queries), sum);
  }

 private:
  LOCKSTEP_HOST_DEVICE void load_query_or_key(const ScanTile x, bool is_query, float* factors) const {
    team_.load(x, query_or_key_in(call_.qkv, is_query));
    if (!is_delta()) return;
    const float length = is_query ? 1 / sqrtf(static_cast<float>(call_.options.key_dim)) : 1;
    team_.sum_rows(
        kChunk, x.columns, [=](int i, int j) { return x(i, j) * x(i, j); },
        [=](int i, float squares) { factors[i] = length / sqrtf(squares + kScanNormEpsilon); });
    scale_rows(x, x, [=](int i) { return factors[i]; });
  }

  // As products, which unlike differences of running sums lose no digits. What is tiny becomes zero, because
  // a CPU is slow on denormals.
  LOCKSTEP_HOST_DEVICE void find_decays() const {
    float *decay = vector(ByToken::decay), *beta = vector(ByToken::beta),
          *from_start = vector(ByToken::from_start);
    const auto flushed = [](float value) { return value < 1e-20F ? 0 : value; };
    team_.each(1, kChunk, [&](int, int token) {
      const bool exists = token < tokens();
      const bool starts = (chunk_ == 0 && token == 0) || (exists && call_.positions != nullptr &&
                                                          call_.positions[first_token() + token] == 0);
      const int64_t at = first_gate() + int64_t{token} * call_.options.heads;
      decay[token] = starts ? 0 : exists ? flushed(expf(call_.g[at])) : 1;
      beta[token] = exists ? call_.beta[at] : 0;
    });
    const ScanTile decays = tile(Square::decays);
    team_.fold_columns(
        kChunk, kChunk,
        [=](int i, int j, float above) {
          return decays(i, j) = flushed(above * decay[i]) + (i == j ? 1.0F : 0.0F);
        },
        [](int, float) {});
    team_.each(1, kChunk, [=](int, int i) { from_start[i] = flushed(decays(i, 0) * decay[0]); });
  }

  /// Starts the gradients of q, k and the running sum of g.
  LOCKSTEP_HOST_DEVICE void through_output_and_state(float* dlog) const {
    const ScanTile q = tile(ByKey::q), k = tile(ByKey::k), dq = gradient(lane_, true),
                   dk = gradient(lane_, false);
    const ScanTile decays = tile(Square::decays), scores = tile(Square::scores), dscores = spare_square(0);
    const ScanTile before = state(chunk_), dafter = state_gradient(chunk_ + 1);
    const float* from_start = vector(ByToken::from_start);
    float *of_keys = spare_vector(2), *of_state = spare_square(1).data;

    team_.multiply(dq, tile(ByValue::dout), before.transposed());
    team_.multiply(dk, tile(ByValue::u), dafter.transposed());
    team_.sum_rows(
        kChunk, q.columns, [=](int i, int j) { return (dq(i, j) *= from_start[i]) * q(i, j); },
        [=](int i, float sum) { dlog[i] = sum; });
    team_.sum_rows(
        kChunk, k.columns, [=](int i, int j) { return (dk(i, j) *= decays(kChunk - 1, i)) * k(i, j); },
        [=](int i, float sum) { dlog[i] -= of_keys[i] = sum; });
    team_.sum_rows(
        before.rows, before.columns, [=](int i, int j) { return before(i, j) * dafter(i, j); },
        [=, kept = kept()](int i, float sum) { of_state[i] = kept * sum; });
    for (int part = 0; part < 2; ++part) {
      team_.sum_rows(
          1, part == 0 ? kChunk : before.rows,
          [terms = part == 0 ? of_keys : of_state](int, int j) { return terms[j]; },
          [=](int, float sum) { dlog[kChunk - 1] += sum; });
    }

    team_.multiply(dscores, tile(ByValue::dout), tile(ByValue::u).transposed());
    through_decays(dlog, [=](int i, int j) { return dscores(i, j) * scores(i, j); });
    team_.each(kChunk, kChunk, [=](int i, int j) { dscores(i, j) *= decays(i, j); });
    team_.add_product(dq, dscores, k);
    team_.add_product(dk, dscores.transposed(), q);
  }

  /// `dr` is the gradient of β·(V - a·(K S)).
  LOCKSTEP_HOST_DEVICE void through_delta_rule(const ScanTile dr, float* dlog, float* dbeta) const {
    const ScanTile k = tile(ByKey::k), dk = gradient(lane_, false), decays = tile(Square::decays);
    const ScanTile recalled = spare_by_key(), dlower = spare_square(0), dots = spare_square(1);
    const float *beta = vector(ByToken::beta), *from_start = vector(ByToken::from_start);
    team_.multiply(recalled, dr, state(chunk_).transposed());
    team_.sum_rows(
        kChunk, k.columns,
        [=](int i, int j) {
          const float term = -from_start[i] * recalled(i, j);
          dk(i, j) += beta[i] * term;
          return term * k(i, j);
        },
        [=](int i, float sum) {
          dbeta[i] += sum;
          dlog[i] += beta[i] * sum;
        });

    team_.multiply(dlower, dr, tile(ByValue::u).transposed());
    team_.multiply(dots, k, k.transposed());
    team_.sum_rows(
        kChunk, kChunk,
        [=](int i, int j) {
          const float term = dlower(i, j) * decays(i, j) * (j < i ? -1.0F : 0.0F);
          dlower(i, j) = beta[i] * term;
          return term * dots(i, j);
        },
        [=](int i, float sum) { dbeta[i] += sum; });
    through_decays(dlog, [=](int i, int j) { return dlower(i, j) * dots(i, j); });
    team_.add_product(dk, dlower, k);
    team_.add_product(dk, dlower.transposed(), k);
  }

  /// `term(i, j)` is the gradient of the logarithm of D[i, j].
  template <class Term>
  LOCKSTEP_HOST_DEVICE void through_decays(float* dlog, Term term) const {
    const auto below_diagonal = [=](int i, int j) { return term(i, j) * (j < i ? 1.0F : 0.0F); };
    team_.sum_rows(kChunk, kChunk, below_diagonal, [=](int i, float sum) { dlog[i] += sum; });
    team_.fold_columns(
        kChunk, kChunk, [=](int i, int j, float sum) { return sum + below_diagonal(i, j); },
        [=](int j, float sum) { dlog[j] -= sum; });
  }

  template <class Factor>
  LOCKSTEP_HOST_DEVICE void scale_rows(const ScanTile to, const ScanTile from, Factor factor) const {
    team_.each(to.rows, to.columns, [=](int i, int j) { to(i, j) = factor(i) * from(i, j); });
  }

  LOCKSTEP_HOST_DEVICE void clear(const ScanTile x) const {
    team_.each(x.rows, x.columns, [=](int i, int j) { x(i, j) = 0; });
  }

  LOCKSTEP_HOST_DEVICE bool is_delta() const { return call_.options.is_delta; }
  LOCKSTEP_HOST_DEVICE bool is_last() const { return chunk_ + 1 == call_.memory.chunks; }
  LOCKSTEP_HOST_DEVICE float kept() const { return vector(ByToken::from_start)[kChunk - 1]; }

  // The operands.

  LOCKSTEP_HOST_DEVICE int head() const { return lane_ % call_.options.heads; }
  LOCKSTEP_HOST_DEVICE int tokens() const {
    return is_last() ? call_.memory.length - chunk_ * kChunk : kChunk;
  }
  LOCKSTEP_HOST_DEVICE int64_t first_token() const {
    return int64_t{lane_ / call_.options.heads} * call_.memory.length + int64_t{chunk_} * kChunk;
  }
  LOCKSTEP_HOST_DEVICE int64_t first_gate() const { return first_token() * call_.options.heads + head(); }

  LOCKSTEP_HOST_DEVICE ScanWindow in_qkv(void* data, int column, int count) const {
    return {data,     call_.dtype, first_token() * call_.options.width() + column,
            tokens(), count,       call_.options.width()};
  }
  LOCKSTEP_HOST_DEVICE ScanWindow query_or_key_in(void* data, bool is_query) const {
    return in_qkv(data, is_query ? call_.options.query(head()) : call_.options.key(head()),
                  call_.options.key_dim);
  }
  LOCKSTEP_HOST_DEVICE ScanWindow in_out() const {
    const int count = call_.options.value_dim;
    return {call_.out, call_.dtype, first_gate() * count, tokens(), count, call_.options.heads * count};
  }

  // The workspace.

  LOCKSTEP_HOST_DEVICE static ScanTile nth(float* start, int index, int rows, int columns) {
    return {start + int64_t{index} * rows * columns, rows, columns, columns};
  }
  LOCKSTEP_HOST_DEVICE float* record(int chunk) const {
    const ScanMemory& m = call_.memory;
    return call_.workspace + m.gradient_floats() + m.teams * m.team_floats() +
           (int64_t{place_} * m.records + (m.records == 2 ? chunk % 2 : chunk)) * m.record_floats();
  }
  LOCKSTEP_HOST_DEVICE ScanTile tile(ByKey which) const {
    return nth(record(chunk_), static_cast<int>(which), kChunk, call_.memory.keys);
  }
  LOCKSTEP_HOST_DEVICE ScanTile tile(ByValue which) const {
    return nth(record(chunk_) + call_.memory.by_value_start(), static_cast<int>(which), kChunk,
               call_.memory.values);
  }
  LOCKSTEP_HOST_DEVICE ScanTile tile(Square which) const {
    return nth(record(chunk_) + call_.memory.squares_start(), static_cast<int>(which), kChunk, kChunk);
  }
  LOCKSTEP_HOST_DEVICE float* vector(ByToken which) const {
    return &tile(Square::count)(static_cast<int>(which), 0);
  }
  LOCKSTEP_HOST_DEVICE ScanTile state(int chunk, int which = 0) const {
    return nth(record(chunk) + call_.memory.states_start(), which, call_.memory.keys, call_.memory.values);
  }
  LOCKSTEP_HOST_DEVICE ScanTile state_gradient(int chunk) const { return state(chunk, 1); }
  LOCKSTEP_HOST_DEVICE ScanTile gradient(int lane, bool of_queries) const {
    return nth(call_.workspace, 2 * (lane * call_.memory.chunks + chunk_) + (of_queries ? 0 : 1), kChunk,
               call_.memory.keys);
  }

  LOCKSTEP_HOST_DEVICE ScanTile spare_square(int index) const {
    const ScanMemory& m = call_.memory;
    return nth(call_.workspace + m.gradient_floats() + team_.index() * m.team_floats(), index, kChunk,
               kChunk);
  }
  LOCKSTEP_HOST_DEVICE float* spare_vector(int index) const { return &spare_square(2)(index, 0); }
  LOCKSTEP_HOST_DEVICE ScanTile spare_by_key() const {
    return nth(spare_vector(4), 0, kChunk, call_.memory.keys);
  }
  LOCKSTEP_HOST_DEVICE ScanTile spare_by_value() const {
    return nth(&spare_by_key()(kChunk, 0), 0, kChunk, call_.memory.values);
  }

  const ScanCall& call_;
  Team team_;
  int lane_, place_, chunk_;
};

}  // namespace lockstep
