#include <numbers>

#include <lockstep/kernels/cuda/attention/flash.h>
#include <lockstep/kernels/cuda/attention/flash_tile.h>

// FlashAttention-2 (Dao, 2023), with the formulas and the three kernels of attention_tiled.cu: a kernel of
// its own for dQ costs two more products, and needs no atomics. Exponents are to base 2.
namespace lockstep::cuda {
namespace flash {
namespace {

constexpr float kLog2e = std::numbers::log2e_v<float>;
constexpr float kLn2 = std::numbers::ln2_v<float>;

// As many rows for a warp as its registers hold, because each column that it reads serves all of them.
template <class T, int Width>
using ForwardShape = Shape<T, Width, 32, Width == 64 ? 64 : 32>;
template <class T, int Width>
using QueryShape = Shape<T, Width, Width == 64 ? 32 : 16, 32>;
template <class T, int Width>
using KeyShape = Shape<T, Width, 16, Width == 64 ? 64 : 32>;
template <class T>
using PromptShape = Shape<T, 128, 16, 64>;

template <class S>
using ForwardStages = Stages<S, 1>;
template <class S>
using QueryStages = Stages<S, 2>;
template <class S>
using KeyStages = Stages<S, 2, 2>;

/// The heads of one sequence. Keys and values are named by their own heads' numbers.
struct Heads {
  __device__ explicit Heads(const Sequence& sequence)
      : sequence(sequence), layout(sequence.problem.options.layout) {}

  __device__ int group() const { return layout.heads / layout.kv_heads; }

  __device__ HeadChunks query(const void* qkv, int head) const {
    return HeadChunks::of(sequence, qkv, layout.heads + 2 * layout.kv_heads, head);
  }
  __device__ HeadChunks key(const void* qkv, int head) const { return query(qkv, layout.heads + head); }
  __device__ HeadChunks value(const void* qkv, int head) const { return key(qkv, layout.kv_heads + head); }
  __device__ HeadChunks output(const void* out, int head) const {
    return HeadChunks::of(sequence, out, layout.heads, head);
  }

  const Sequence& sequence;
  const HeadLayout& layout;
};

/// The tiles of keys that a tile of queries sees.
template <class S>
struct KeyTiles {
  __device__ explicit KeyTiles(const Assignment& work)
      : first(work.sequence.first_key(work.first) / S::kColumns),
        count(work.sequence.last_key(min(work.first + S::kRows, work.sequence.length) - 1) / S::kColumns + 1 -
              first) {}

  __device__ int first_key(int step) const { return (first + step) * S::kColumns; }

  int first, count;
};

/// Keys and values that lie beside their queries.
struct OwnKeys {
  static constexpr bool kTransposed = false;

  __device__ OwnKeys(const Assignment& work, const void* qkv) {
    const Heads heads(work.sequence);
    keys = heads.key(qkv, work.head / heads.group());
    values = heads.value(qkv, work.head / heads.group());
  }

  template <int Tokens>
  __device__ void load(const Panels<Tokens>& to_keys, const Panels<Tokens>& to_values, int first) const {
    to_keys.load(keys, first);
    to_values.load(values, first);
  }

  HeadChunks keys, values;
};

/// Those of one slot of a cache. What the queries do not see may hold anything: such keys are masked, and
/// such values are not read.
struct CachedKeys {
  static constexpr bool kTransposed = true;
  static constexpr int kPageChunks = CacheLayout::kPage / Chunk::kElements;

  __device__ CachedKeys(const Assignment& work, const CacheLayout& layout, const void* cache, int slot) {
    const int kv_head = work.head / Heads(work.sequence).group();
    const int width = layout.heads.head_dim / Chunk::kElements;
    auto* chunks = static_cast<Chunk*>(const_cast<void*>(cache));
    keys = chunks + layout.key(slot, kv_head, 0) / Chunk::kElements;
    values = {chunks + layout.value(slot, kv_head, 0) / Chunk::kElements, width, width,
              work.sequence.first_key(work.first), work.sequence.length};
  }

  __device__ void load(const Panels<kPanelWidth>& to_keys, const Panels<kPanelWidth>& to_values,
                       int first) const {
    to_keys.for_each_chunk([&](Chunk* to, int panel, int row, int chunk) {
      const int page = first + chunk / kPageChunks * CacheLayout::kPage;
      const int element = panel * kPanelWidth + row;
      copy_async(to, keys + int64_t{page} * values.width + (element * kPageChunks + chunk % kPageChunks),
                 page < values.end && element < values.width * Chunk::kElements);
    });
    to_values.load(values, first);
  }

  const Chunk* keys;
  HeadChunks values;
};

/// Rows are queries and columns are keys. The softmax is online: what has been summed so far is rescaled
/// whenever a row's maximum grows. Writes lse unless it is null.
template <class S, class Keys>
__device__ void attend(const Assignment& work, const Keys& source, const AttentionTensors& tensors,
                       const float* sinks = nullptr) {
  const Sequence& sequence = work.sequence;
  const AttentionOptions& options = sequence.problem.options;
  const Heads heads(sequence);
  const ForwardStages<S> shared(options.layout.head_dim);
  const float scale = options.scale * kLog2e;
  const int warp_row = S::warp_row();
  const int first_query = work.first + warp_row;
  shared.rows(0).load(heads.query(tensors.qkv, work.head), work.first);

  typename S::Sums out = {};
  typename S::PerRow maximum;
  typename S::PerRow total = {};  // of this lane's columns
#pragma unroll
  for (float& value : maximum) value = Max::kIdentity;

  const KeyTiles<S> tiles(work);
  const auto load = [&](int step, int stage) {
    source.load(shared.columns(stage, 0), shared.columns(stage, 1), tiles.first_key(step));
  };
  shared.walk(tiles.count, load, [&](int step, int stage) {
    const Patch<S, TileOf::queries> patch(sequence, first_query, tiles.first_key(step));
    if (patch.is_hidden()) return;
    typename S::Scores scores;
    S::template multiply<Keys::kTransposed>(scores, shared.rows(0).from(warp_row), shared.columns(stage, 0));
    patch.mask(scores);

#pragma unroll
    for (int i = 0; i < S::kOwnRows; ++i) {
      float largest = -INFINITY;
#pragma unroll
      for (const float score : scores[i]) largest = fmaxf(largest, score);
      const float grown = fmaxf(maximum[i], scale * warp_reduce<Max, kQuad>(largest));
      const float shrink = fast_exp2(maximum[i] - grown);
      maximum[i] = grown;
      total[i] *= shrink;
#pragma unroll
      for (float& sum : out[i]) sum *= shrink;
#pragma unroll
      for (float& score : scores[i]) {
        score = fast_exp2(score * scale - grown);
        total[i] += score;
      }
    }
    if (tensors.counters != nullptr) {
      const Kept<S> kept = patch.draw(*tensors.counters, work.head);
      S::for_each(scores, [&](float& weight, int i, int j) { weight = kept(i, j) ? weight : 0; });
    }
    S::accumulate(out, scores, shared.columns(stage, 1));
  });

  if (first_query >= sequence.length) return;
#pragma unroll
  for (int i = 0; i < S::kOwnRows; ++i) {
    float denominator = warp_reduce<Sum, kQuad>(total[i]);
    if (sinks != nullptr) denominator += fast_exp2(sinks[work.head] * kLog2e - maximum[i]);
    const float factor = __fdividef(options.dropout.scale(), denominator);
#pragma unroll
    for (float& sum : out[i]) sum *= factor;
    const int query = first_query + own_row(i);
    if (tensors.lse != nullptr && S::first_panel() == 0 && own_column(0) == 0 && query < sequence.length) {
      tensors.lse[sequence.first_query(work.head) + query] = (maximum[i] + __log2f(denominator)) * kLn2;
    }
  }
  S::store(heads.output(tensors.out, work.head), first_query, out, shared.rows(0).from(warp_row));
}

// Accesses: exempt (arithmetic bounds it).
template <class S>
__global__ void __launch_bounds__(kBlock) flash_forward(AttentionProblem problem, AttentionTensors tensors) {
  const Assignment work =
      assignment(problem, tensors, problem.options.layout.heads, S::kRows, TileOf::queries);
  if (!work.is_empty()) attend<S>(work, OwnKeys(work, tensors.qkv), tensors);
}

/// A block for each head of each token. Tokens at consecutive positions of a slot share a tile, and the block
/// of the first does the work of all. Tiles of keys start at fixed positions, and a masked key changes no
/// bit, so a token's result does not depend on its company.
// Accesses: exempt (arithmetic bounds it).
template <class S>
__global__ void __launch_bounds__(kBlock)
    flash_prompt(AttentionProblem problem, CacheLayout layout, PromptTensors tensors) {
  const int heads = problem.options.layout.heads;
  const int block = static_cast<int>(gridDim.x - 1 - blockIdx.x);
  const int token = block / heads;
  const int slot = tensors.slots[token];
  const int position = tensors.positions[token];
  if (!layout.holds(slot, position)) {
    const HeadChunks out = HeadChunks::of({problem, token, 1}, tensors.out, heads, block % heads);
    if (S::first_panel() == 0 && out.has(0, thread_in_block())) *out.at(0, thread_in_block()) = {};
    return;
  }

  const auto shares_tile = [&](int distance) {
    const int other = token + distance;
    return other >= 0 && other < problem.length && layout.holds(slot, position + distance) &&
           (position + distance) / S::kRows == position / S::kRows && tensors.slots[other] == slot &&
           tensors.positions[other] == position + distance;
  };
  if (shares_tile(-1)) return;
  int count = 0;
  for (unsigned others = 0; others == 0; count += others == 0 ? kWarpSize : __ffs(others) - 1) {
    others = __ballot_sync(kAllLanes, !shares_tile(count + lane_in_warp()));
  }
  const Assignment work{{problem, token - position, position + count}, block % heads, position};
  attend<S>(work, CachedKeys(work, layout, tensors.cache, slot), {.qkv = tensors.qkv, .out = tensors.out},
            tensors.sinks);
}

/// Each query's dout · out. A quad reads a row side by side.
template <class S>
__device__ void sum_deltas(typename S::PerRow& delta, const HeadChunks& dout, const HeadChunks& out,
                           int first_query) {
  using P = Pack<typename S::Element>;
#pragma unroll
  for (int i = 0; i < S::kOwnRows; ++i) {
    const int query = first_query + own_row(i);
    float sum = 0;
#pragma unroll 1
    for (int chunk = lane_in_warp() % kQuad; out.has(query, chunk); chunk += kQuad) {
      const Floats<P> left = to_floats(*reinterpret_cast<const P*>(dout.at(query, chunk)));
      const Floats<P> right = to_floats(*reinterpret_cast<const P*>(out.at(query, chunk)));
#pragma unroll
      for (int k = 0; k < P::kSize; ++k) sum += left[k] * right[k];
    }
    delta[i] = warp_reduce<Sum, kQuad>(sum);
  }
}

/// Rows are queries and columns are keys. Also leaves each query's delta for flash_key_value_gradients.
// Accesses: exempt (arithmetic bounds it).
template <class S>
__global__ void __launch_bounds__(kBlock)
    flash_query_gradients(AttentionProblem problem, AttentionTensors tensors, float* deltas) {
  const AttentionOptions& options = problem.options;
  const Assignment work = assignment(problem, tensors, options.layout.heads, S::kRows, TileOf::queries);
  if (work.is_empty()) return;
  const Sequence& sequence = work.sequence;
  const Heads heads(sequence);
  const QueryStages<S> shared(options.layout.head_dim);
  const float scale = options.scale * kLog2e;
  const float boost = options.dropout.scale();
  const int warp_row = S::warp_row();
  const int first_query = work.first + warp_row;
  const HeadChunks dout = heads.output(tensors.dout, work.head);
  shared.rows(0).load(heads.query(tensors.qkv, work.head), work.first);
  shared.rows(1).load(dout, work.first);

  typename S::PerRow lse = {}, delta;
  sum_deltas<S>(delta, dout, heads.output(tensors.out, work.head), first_query);
#pragma unroll
  for (int i = 0; i < S::kOwnRows; ++i) {
    if (const int query = first_query + own_row(i); query < sequence.length) {
      const int64_t at = sequence.first_query(work.head) + query;
      lse[i] = tensors.lse[at] * kLog2e;
      if (S::first_panel() == 0 && own_column(0) == 0) deltas[at] = delta[i];
    }
  }

  typename S::Sums dq = {};
  const OwnKeys source(work, tensors.qkv);
  const KeyTiles<S> tiles(work);
  const auto load = [&](int step, int stage) {
    source.load(shared.columns(stage, 0), shared.columns(stage, 1), tiles.first_key(step));
  };
  shared.walk(tiles.count, load, [&](int step, int stage) {
    const Patch<S, TileOf::queries> patch(sequence, first_query, tiles.first_key(step));
    if (patch.is_hidden()) return;
    typename S::Scores scores, dscores;
    S::multiply(dscores, shared.rows(1).from(warp_row), shared.columns(stage, 1));
    if (tensors.counters != nullptr) {
      const Kept<S> kept = patch.draw(*tensors.counters, work.head);
      S::for_each(dscores, [&](float& dscore, int i, int j) { dscore = kept(i, j) ? dscore * boost : 0; });
    }
    S::multiply(scores, shared.rows(0).from(warp_row), shared.columns(stage, 0));
    patch.mask(scores);
    S::for_each(dscores, [&](float& dscore, int i, int j) {
      dscore = fast_exp2(scores[i][j] * scale - lse[i]) * (dscore - delta[i]);
    });
    S::accumulate(dq, dscores, shared.columns(stage, 0));
  });

  if (first_query >= sequence.length) return;
  S::scale(dq, options.scale);
  S::store(heads.query(tensors.dqkv, work.head), first_query, dq, shared.rows(0).from(warp_row));
}

/// The tiles of queries that see a tile of keys, for each of the heads that share them.
template <class S>
struct QueryTiles {
  __device__ explicit QueryTiles(const Assignment& work) {
    const Sequence& sequence = work.sequence;
    const int group = Heads(sequence).group();
    first_head = work.head * group;
    first = sequence.problem.options.bidirectional ? 0 : work.first;
    each_head = partition_point(1, (sequence.length - first + S::kColumns - 1) / S::kColumns, [&](int tile) {
      return sequence.first_key(first + tile * S::kColumns) < work.first + S::kRows;
    });
    count = group * each_head;
  }

  __device__ int head(int step) const { return first_head + step / each_head; }
  __device__ int first_query(int step) const { return first + step % each_head * S::kColumns; }

  int first_head, first, each_head, count;
};

/// Rows are keys and columns are queries. A query beyond the length has a dout and a delta of zero, so it
/// adds nothing.
// Accesses: exempt (arithmetic bounds it).
template <class S>
__global__ void __launch_bounds__(kBlock)
    flash_key_value_gradients(AttentionProblem problem, AttentionTensors tensors, const float* deltas) {
  const AttentionOptions& options = problem.options;
  const Assignment work = assignment(problem, tensors, options.layout.kv_heads, S::kRows, TileOf::keys);
  if (work.is_empty()) return;
  const Sequence& sequence = work.sequence;
  const Heads heads(sequence);
  const KeyStages<S> shared(options.layout.head_dim);
  const float scale = options.scale * kLog2e;
  const float boost = options.dropout.scale();
  const int warp_row = S::warp_row();
  const int first_key = work.first + warp_row;
  shared.rows(0).load(heads.key(tensors.qkv, work.head), work.first);
  shared.rows(1).load(heads.value(tensors.qkv, work.head), work.first);

  typename S::Sums dk = {}, dv = {};
  const QueryTiles<S> tiles(work);
  const auto load = [&](int step, int stage) {
    const int head = tiles.head(step);
    shared.columns(stage, 0).load(heads.query(tensors.qkv, head), tiles.first_query(step));
    shared.columns(stage, 1).load(heads.output(tensors.dout, head), tiles.first_query(step));
    if (const int thread = thread_in_block(); thread < S::kColumns) {
      const int query = tiles.first_query(step) + thread;
      const int64_t at = sequence.first_query(head) + query;
      copy_async(shared.numbers(stage) + thread, tensors.lse + at, query < sequence.length);
      copy_async(shared.numbers(stage) + S::kColumns + thread, deltas + at, query < sequence.length);
    }
  };
  shared.walk(tiles.count, load, [&](int step, int stage) {
    const Patch<S, TileOf::keys> patch(sequence, first_key, tiles.first_query(step));
    if (patch.is_hidden()) return;
    const auto number = [&](int kind, int j) {
      const float* pair = shared.numbers(stage) + kind * S::kColumns + own_column(j - j % 2);
      return in_shared(*reinterpret_cast<const Pack<float, 2>*>(pair))[j % 2];
    };
    typename S::Scores scores, dscores;
    S::multiply(scores, shared.rows(0).from(warp_row), shared.columns(stage, 0));
    patch.mask(scores);
    Kept<S> kept{};
    if (tensors.counters != nullptr) kept = patch.draw(*tensors.counters, tiles.head(step));
    S::multiply(dscores, shared.rows(1).from(warp_row), shared.columns(stage, 1));
    if (tensors.counters != nullptr) {
      S::for_each(dscores, [&](float& dscore, int i, int j) { dscore = kept(i, j) ? dscore * boost : 0; });
    }
#pragma unroll
    for (int j = 0; j < S::kOwnColumns; ++j) {
      const float lse = number(0, j) * kLog2e;
      const float delta = number(1, j);
#pragma unroll
      for (int i = 0; i < S::kOwnRows; ++i) {
        scores[i][j] = fast_exp2(scores[i][j] * scale - lse);
        dscores[i][j] = scores[i][j] * (dscores[i][j] - delta);
      }
    }
    S::accumulate(dk, dscores, shared.columns(stage, 0));
    if (tensors.counters != nullptr) {
      S::for_each(scores, [&](float& weight, int i, int j) { weight = kept(i, j) ? weight : 0; });
    }
    S::accumulate(dv, scores, shared.columns(stage, 1));
  });

  if (first_key >= sequence.length) return;
  S::scale(dk, options.scale);
  S::scale(dv, boost);
  S::store(heads.key(tensors.dqkv, work.head), first_key, dk, shared.rows(0).from(warp_row));
  S::store(heads.value(tensors.dqkv, work.head), first_key, dv, shared.rows(1).from(warp_row));
}

template <class Function>
void with_half_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::bf16:
      return function(__nv_bfloat16{});
    case DType::f16:
      return function(__half{});
    case DType::f32:
    case DType::i32:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refuse_dtype("flash attention", dtype);
}

/// Calls `function(T{}, width)`, where the width is a constant.
template <class Function>
void with_type_and_width(const AttentionProblem& problem, Function function) {
  with_half_type(problem.dtype, [&](auto element) {
    if (problem.options.layout.head_dim <= 64) return function(element, std::integral_constant<int, 64>());
    function(element, std::integral_constant<int, 128>());
  });
}

template <class S, template <class> class Memory>
Grid grid_of(const AttentionProblem& problem, unsigned blocks) {
  static_assert(Memory<S>(kMaxHeadDim).bytes() <= kMostSharedBytes);
  const int head_dim = problem.options.layout.head_dim;
  return {{blocks, S::slices(head_dim)}, kBlock, static_cast<size_t>(Memory<S>(head_dim).bytes())};
}

}  // namespace
}  // namespace flash

void flash_attention(const AttentionProblem& problem, const AttentionTensors& tensors, cudaStream_t stream) {
  flash::with_type_and_width(problem, [&]<class T, class Width>(T, Width) {
    using S = flash::ForwardShape<T, Width::value>;
    const unsigned blocks = assigned_blocks(problem, problem.options.layout.heads, S::kRows);
    launch(flash::flash_forward<S>, flash::grid_of<S, flash::ForwardStages>(problem, blocks), stream, problem,
           tensors);
  });
}

void flash_attention_backward(const AttentionProblem& problem, const AttentionTensors& tensors, float* deltas,
                              cudaStream_t stream) {
  flash::with_type_and_width(problem, [&]<class T, class Width>(T, Width) {
    const HeadLayout& layout = problem.options.layout;
    using Q = flash::QueryShape<T, Width::value>;
    launch(flash::flash_query_gradients<Q>,
           flash::grid_of<Q, flash::QueryStages>(problem, assigned_blocks(problem, layout.heads, Q::kRows)),
           stream, problem, tensors, deltas);
    using K = flash::KeyShape<T, Width::value>;
    launch(flash::flash_key_value_gradients<K>,
           flash::grid_of<K, flash::KeyStages>(problem, assigned_blocks(problem, layout.kv_heads, K::kRows)),
           stream, problem, tensors, deltas);
  });
}

void flash_prompt_attention(const AttentionProblem& problem, const CacheLayout& layout,
                            const PromptTensors& tensors, cudaStream_t stream) {
  flash::with_half_type(problem.dtype, [&]<class T>(T) {
    using S = flash::PromptShape<T>;
    const auto blocks = static_cast<unsigned>(narrow<int>(problem.queries()));
    launch(flash::flash_prompt<S>, flash::grid_of<S, flash::ForwardStages>(problem, blocks), stream, problem,
           layout, tensors);
  });
}

}  // namespace lockstep::cuda
