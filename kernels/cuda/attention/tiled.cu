#include <cmath>

#include <lockstep/kernels/cuda/attention/attention.h>
#include <lockstep/kernels/cuda/attention/tile.h>

// With S = scale · Q Kᵀ, P = softmax(S) and D the dropout factors, the output is O = (P ∘ D) V, and
//   dS = P ∘ (D ∘ dO Vᵀ − delta),  where a query's delta is dO · O
//   dQ = scale · dS K,  dK = scale · dSᵀ Q,  dV = (P ∘ D)ᵀ dO.
// One kernel makes dQ and another dK and dV. Both recompute P, and in return every sum has a single owner.
namespace lockstep::cuda {
namespace {

using namespace tiled;

/// The keys that a tile of queries sees, where those are a block's rows.
template <class T>
struct KeysInSight {
  __device__ KeysInSight(const Sample& sample, int first_query)
      : first_tile(sample.first_key(first_query) / T::kTokens * T::kTokens),
        last_tile(sample.last_key(first_query) / T::kTokens * T::kTokens) {
#pragma unroll
    for (int i = 0; i < T::kRows; ++i) {
      first_keys[i] = sample.first_key(first_query + row(i));
      last_keys[i] = sample.last_key(first_query + row(i));
    }
  }

  __device__ bool sees(int i, int key) const { return first_keys[i] <= key && key <= last_keys[i]; }

  int first_tile, last_tile;  ///< Where they start.
  int first_keys[T::kRows], last_keys[T::kRows];
};

template <class T>
struct ForwardMemory {
  typename T::Tile queries, keys, values;
  typename T::Weights weights;
  typename T::Kept kept;
};

template <class T>
struct BackwardMemory : ForwardMemory<T> {
  typename T::Tile douts;
  float lse[T::kTokens], deltas[T::kTokens];
  int first_keys[T::kTokens];
};

/// Rows are queries and columns are keys. The softmax is online: what has been summed so far is rescaled
/// whenever a row's maximum grows.
// Accesses: exempt (arithmetic bounds it).
template <class T>
__global__ void __launch_bounds__(kThreads) forward(AttentionProblem problem, AttentionTensors tensors) {
  auto& shared = *shared_memory<ForwardMemory<T>>();
  const auto [heads, kv_heads, head_dim] = problem.options.layout;
  const Assignment work = assignment(problem, tensors, heads, T::kTokens, TileOf::queries);
  if (work.is_empty()) return;
  const Sample sample{work.sequence};
  const int kv_head = work.head / (heads / kv_heads);
  const int first_query = work.first;
  T::load(shared.queries, sample.query(tensors.qkv, work.head), first_query);

  typename T::Rows out = {};
  float maximum[T::kRows];
  float total[T::kRows] = {};  // of this lane's columns
#pragma unroll
  for (float& value : maximum) value = Max::kIdentity;

  const KeysInSight<T> sight(sample, first_query);
  for (int first_key = sight.first_tile; first_key <= sight.last_tile; first_key += T::kTokens) {
    T::load(shared.keys, sample.key(tensors.qkv, kv_head), first_key);
    T::load(shared.values, sample.value(tensors.qkv, kv_head), first_key);
    T::draw(shared.kept, sample, tensors.counters, work.head, first_query, first_key);
    __syncthreads();

    typename T::Scores scores;
    T::multiply(scores, shared.queries, shared.keys, head_dim);
#pragma unroll
    for (int i = 0; i < T::kRows; ++i) {
      float grown = maximum[i];
#pragma unroll
      for (int j = 0; j < T::kColumns; ++j) {
        const bool visible = sight.sees(i, first_key + column(j));
        scores[i][j] = visible ? scores[i][j] * problem.options.scale : -INFINITY;
        grown = fmaxf(grown, scores[i][j]);
      }
      grown = warp_reduce<Max, kLanes>(grown);
      const float shrink = __expf(maximum[i] - grown);
      maximum[i] = grown;
      total[i] *= shrink;
      T::scale_row(out, i, shrink);
#pragma unroll
      for (int j = 0; j < T::kColumns; ++j) {
        const float weight = __expf(scores[i][j] - grown);
        total[i] += weight;
        scores[i][j] = T::keeps(shared.kept, row(i), column(j)) ? weight : 0;
      }
    }
    T::accumulate(out, scores, shared.values, shared.weights);
    __syncthreads();
  }

#pragma unroll
  for (int i = 0; i < T::kRows; ++i) {
    const float denominator = warp_reduce<Sum, kLanes>(total[i]);
    T::scale_row(out, i, problem.options.dropout.scale() / denominator);
    if (const int query = first_query + row(i); lane() == 0 && query < sample.length) {
      tensors.lse[sample.first_query(work.head) + query] = maximum[i] + logf(denominator);
    }
  }
  T::store(sample.output(tensors.out, work.head), first_query, out, shared.queries);
}

/// Rows are queries and columns are keys. Also leaves each query's delta for key_value_gradients.
// Accesses: exempt (arithmetic bounds it).
template <class T>
__global__ void __launch_bounds__(kThreads)
    query_gradients(AttentionProblem problem, AttentionTensors tensors, float* deltas) {
  auto& shared = *shared_memory<BackwardMemory<T>>();
  const auto [heads, kv_heads, head_dim] = problem.options.layout;
  const Assignment work = assignment(problem, tensors, heads, T::kTokens, TileOf::queries);
  if (work.is_empty()) return;
  const Sample sample{work.sequence};
  const int kv_head = work.head / (heads / kv_heads);
  const int first_query = work.first;
  const float scale = problem.options.scale;
  const float boost = problem.options.dropout.scale();
  T::load(shared.queries, sample.query(tensors.qkv, work.head), first_query);
  T::load(shared.douts, sample.output(tensors.dout, work.head), first_query);
  T::load(shared.values, sample.output(tensors.out, work.head), first_query);
  __syncthreads();

  float lse[T::kRows] = {};
  float delta[T::kRows];
#pragma unroll
  for (int i = 0; i < T::kRows; ++i) {
    delta[i] = T::row_dot(shared.douts, shared.values, i);
    if (const int query = first_query + row(i); query < sample.length) {
      lse[i] = tensors.lse[sample.first_query(work.head) + query];
      if (lane() == 0) deltas[sample.first_query(work.head) + query] = delta[i];
    }
  }
  __syncthreads();

  typename T::Rows dq = {};
  const KeysInSight<T> sight(sample, first_query);
  for (int first_key = sight.first_tile; first_key <= sight.last_tile; first_key += T::kTokens) {
    T::load(shared.keys, sample.key(tensors.qkv, kv_head), first_key);
    T::load(shared.values, sample.value(tensors.qkv, kv_head), first_key);
    T::draw(shared.kept, sample, tensors.counters, work.head, first_query, first_key);
    __syncthreads();

    typename T::Scores scores, dscores;
    T::multiply(scores, shared.queries, shared.keys, head_dim);
    T::multiply(dscores, shared.douts, shared.values, head_dim);
#pragma unroll
    for (int i = 0; i < T::kRows; ++i) {
#pragma unroll
      for (int j = 0; j < T::kColumns; ++j) {
        const bool visible = sight.sees(i, first_key + column(j));
        const float weight = visible ? __expf(scores[i][j] * scale - lse[i]) : 0;
        const float factor = T::keeps(shared.kept, row(i), column(j)) ? boost : 0;
        dscores[i][j] = scale * weight * (factor * dscores[i][j] - delta[i]);
      }
    }
    T::accumulate(dq, dscores, shared.keys, shared.weights);
    __syncthreads();
  }
  T::store(sample.query(tensors.dqkv, work.head), first_query, dq, shared.queries);
}

/// Rows are keys, and columns are the queries of every head that shares them. A query beyond the length has
/// a dout and a delta of zero, so it adds nothing.
// Accesses: exempt (arithmetic bounds it).
template <class T>
__global__ void __launch_bounds__(kThreads)
    key_value_gradients(AttentionProblem problem, AttentionTensors tensors, const float* deltas) {
  auto& shared = *shared_memory<BackwardMemory<T>>();
  const auto [heads, kv_heads, head_dim] = problem.options.layout;
  const Assignment work = assignment(problem, tensors, kv_heads, T::kTokens, TileOf::keys);
  if (work.is_empty()) return;
  const Sample sample{work.sequence};
  const int group = heads / kv_heads;
  const int first_key = work.first;
  const float scale = problem.options.scale;
  const float boost = problem.options.dropout.scale();
  T::load(shared.keys, sample.key(tensors.qkv, work.head), first_key);
  T::load(shared.values, sample.value(tensors.qkv, work.head), first_key);

  typename T::Rows dk = {}, dv = {};
  const int first_to_see = problem.options.bidirectional ? 0 : first_key;
  for (int head = work.head * group; head < (work.head + 1) * group; ++head) {
    for (int first_query = first_to_see; first_query < sample.length; first_query += T::kTokens) {
      if (sample.first_key(first_query) >= first_key + T::kTokens) break;
      T::load(shared.queries, sample.query(tensors.qkv, head), first_query);
      T::load(shared.douts, sample.output(tensors.dout, head), first_query);
      T::draw(shared.kept, sample, tensors.counters, head, first_query, first_key);
      if (const int token = static_cast<int>(threadIdx.x); token < T::kTokens) {
        const bool exists = first_query + token < sample.length;
        const int64_t query = sample.first_query(head) + first_query + token;
        shared.lse[token] = exists ? tensors.lse[query] : 0;
        shared.deltas[token] = exists ? deltas[query] : 0;
        shared.first_keys[token] = sample.first_key(first_query + token);
      }
      __syncthreads();

      typename T::Scores scores, dscores;
      T::multiply(scores, shared.keys, shared.queries, head_dim);
      T::multiply(dscores, shared.values, shared.douts, head_dim);
#pragma unroll
      for (int i = 0; i < T::kRows; ++i) {
#pragma unroll
        for (int j = 0; j < T::kColumns; ++j) {
          const int key = first_key + row(i);
          const bool visible =
              shared.first_keys[column(j)] <= key && key <= sample.last_key(first_query + column(j));
          const float weight = visible ? __expf(scores[i][j] * scale - shared.lse[column(j)]) : 0;
          const float factor = T::keeps(shared.kept, column(j), row(i)) ? boost : 0;
          scores[i][j] = weight * factor;
          dscores[i][j] = scale * weight * (factor * dscores[i][j] - shared.deltas[column(j)]);
        }
      }
      T::accumulate(dv, scores, shared.douts, shared.weights);
      T::accumulate(dk, dscores, shared.queries, shared.weights);
      __syncthreads();
    }
  }
  T::store(sample.key(tensors.dqkv, work.head), first_key, dk, shared.keys);
  T::store(sample.value(tensors.dqkv, work.head), first_key, dv, shared.values);
}

/// Calls `function(T{})` with the narrowest tiling that holds the problem's heads.
template <class Function>
void with_tiling(const AttentionProblem& problem, Function function) {
  const int head_dim = problem.options.layout.head_dim;
  if (head_dim <= 64) return function(Tiling<64>{});
  if (head_dim <= 128) return function(Tiling<128>{});
  function(Tiling<kMaxHeadDim>{});
}

template <class T, class Memory>
Grid grid(const AttentionProblem& problem, int heads) {
  static_assert(sizeof(Memory) <= 99 << 10, "sm_86 and sm_89 allow a block no more");
  return {assigned_blocks(problem, heads, T::kTokens), kThreads, sizeof(Memory)};
}

}  // namespace

void tiled_attention(const AttentionProblem& problem, const AttentionTensors& tensors, cudaStream_t stream) {
  with_tiling(problem, [&]<class T>(T) {
    launch(forward<T>, grid<T, ForwardMemory<T>>(problem, problem.options.layout.heads), stream, problem,
           tensors);
  });
}

void tiled_attention_backward(const AttentionProblem& problem, const AttentionTensors& tensors, float* deltas,
                              cudaStream_t stream) {
  const HeadLayout& layout = problem.options.layout;
  with_tiling(problem, [&]<class T>(T) {
    launch(query_gradients<T>, grid<T, BackwardMemory<T>>(problem, layout.heads), stream, problem, tensors,
           deltas);
    launch(key_value_gradients<T>, grid<T, BackwardMemory<T>>(problem, layout.kv_heads), stream, problem,
           tensors, deltas);
  });
}

}  // namespace lockstep::cuda
