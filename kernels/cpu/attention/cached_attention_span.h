// Cached attention's unit of work. Included once for each target: see simd.h.
//
// Tokens share the keys and values that they load, but no arithmetic: each sum has the same terms in the same
// order, whichever tokens are beside it and however many threads there are.

#include <cfloat>
#include <cmath>

#include <lockstep/kernels/cpu/attention/tiling.h>
#include <lockstep/kernels/cpu/matmul/tile.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::cpu::HWY_NAMESPACE {

constexpr int kPage = CacheLayout::kPage;
constexpr int kSpan = CacheTiling::kSpan;

/// The positions `begin` to `end - 1` of a slot.
struct KeyRange {
  KeyRange within(KeyRange other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
  bool empty() const { return begin >= end; }
  int first_span() const { return begin / kSpan; }
  int last_span() const { return (end - 1) / kSpan; }

  int begin;
  int end;
};

/// The tokens `begin` to `end - 1` of a call, which are at consecutive positions of one slot.
struct Run {
  int64_t begin;
  int64_t end;
};

/// The operands and workspace of one call.
struct CachedCall {
  bool is_padding(int64_t token) const { return !op.cache.holds(slots[token], positions[token]); }

  KeyRange seen_by(int64_t token) const {
    return {op.options.first_key(positions[token], positions[token]), positions[token] + 1};
  }

  KeyRange seen_by_any(Run run) const { return {seen_by(run.begin).begin, seen_by(run.end - 1).end}; }
  KeyRange seen_by_all(Run run) const { return {seen_by(run.end - 1).begin, seen_by(run.begin).end}; }

  Run run_from(int64_t token, int64_t limit) const {
    int64_t end = token + 1;
    while (end < limit && !is_padding(end) && slots[end] == slots[token] &&
           positions[end] == positions[end - 1] + 1) {
      ++end;
    }
    return {token, end};
  }

  Input packed_head(int64_t token, int64_t head) const {
    return qkv + (token * op.options.layout.packed_width() + head * op.options.layout.head_dim);
  }

  /// Where a query head's result for a span is kept until the wave is done.
  int64_t partial(int64_t token, int64_t head, int span) const {
    return (token % tiling.wave * tiling.heads + head) * tiling.spans + span - seen_by(token).first_span();
  }

  const CachedAttention& op;
  const CacheTiling& tiling;
  Input qkv;
  const int32_t* slots;
  const int32_t* positions;
  Output out;
  Output cache;
  SpanSoftmax* softmaxes;
  float* partial_outs;
};

/// A run's attention to one span of one key head. Tiles have a row for each token's query heads on that head.
class SpanAttention {
 public:
  SpanAttention(const CachedCall& call, Run run, int kv_head, int span, float* scratch)
      : call_(call),
        run_(run),
        kv_head_(kv_head),
        span_(span),
        head_dim_(call.op.options.layout.head_dim),
        group_(call.op.options.layout.heads / call.op.options.layout.kv_heads),
        rows_((run.end - run.begin) * group_),
        page_(scratch) {
    const int64_t rows = round_up(rows_, kBlockRows);
    const int64_t step = call.tiling.padded_dim;
    queries_ = {scratch + kPage * step, rows, head_dim_, step};
    outs_ = {queries_.row(rows), rows, round_up(head_dim_, kBlockColumns), step};
    scores_ = {outs_.row(rows), rows, kSpan, kSpan};
    clear(queries_.data, 2 * rows * step);  // and the outputs
  }

  void attend() const {
    const KeyRange keys = in_span(call_.seen_by_any(run_));
    const int first_page = keys.begin - keys.begin % kPage;
    for (int64_t row = 0; row < rows_; ++row) {
      copy(call_.packed_head(token_of(row), head_of(row)), queries_.row(row), head_dim_);
    }
    for (int page = first_page; page < keys.end; page += kPage) {
      Multiplier().assign(queries_, keys_t(page), scores_of(page));
    }
    for (int64_t row = 0; row < rows_; ++row) {
      if (!seen_in(row).empty()) call_.softmaxes[partial_of(row)] = weigh(row);
    }
    for (int page = first_page; page < keys.end; page += kPage) add_values(page);
    for (int64_t row = 0; row < rows_; ++row) {
      if (seen_in(row).empty()) continue;
      copy(outs_.row(row), call_.partial_outs + partial_of(row) * call_.tiling.padded_dim, outs_.columns);
    }
  }

 private:
  int64_t token_of(int64_t row) const { return run_.begin + row / group_; }
  int64_t head_of(int64_t row) const { return kv_head_ * group_ + row % group_; }
  int64_t partial_of(int64_t row) const { return call_.partial(token_of(row), head_of(row), span_); }
  KeyRange in_span(KeyRange keys) const { return keys.within({span_ * kSpan, (span_ + 1) * kSpan}); }
  KeyRange seen_in(int64_t row) const { return in_span(call_.seen_by(token_of(row))); }
  Tile scores_of(int page) const { return {scores_.data + page % kSpan, scores_.rows, kPage, kSpan}; }

  /// The page's elements as FP32, in the cache itself if that is its type.
  float* widened(Output page) const {
    if (page.dtype() == DType::f32) return static_cast<float*>(page.data());
    copy(page, page_, kPage * head_dim_);
    return page_;
  }

  Tile keys_t(int page) const {
    const int64_t start = call_.op.cache.key(call_.slots[run_.begin], kv_head_, page);
    return {widened(call_.cache + start), head_dim_, kPage, kPage};
  }

  Tile values(int page) const {
    const Output start = call_.cache + call_.op.cache.value(call_.slots[run_.begin], kv_head_, page);
    if (head_dim_ == outs_.columns) return {widened(start), kPage, head_dim_, head_dim_};
    const Tile padded{page_, kPage, outs_.columns, outs_.columns};
    clear(page_, kPage * padded.columns);
    for (int64_t key = 0; key < kPage; ++key) copy(start + key * head_dim_, padded.row(key), head_dim_);
    return padded;
  }

  /// Turns the products of the keys that a row sees into weights.
  SpanSoftmax weigh(int64_t row) const {
    const KeyRange seen = seen_in(row);
    const int64_t begin = seen.begin % kSpan;
    const int64_t end = begin + seen.end - seen.begin;
    const Lanes all = vectors(begin - begin % kLanes, end);
    const Vec scale = splat(call_.op.options.scale);
    const Vec hidden = splat(-HUGE_VALF);
    float* scores = scores_.row(row);

    Vec largest = splat(-FLT_MAX);
    for (const Lanes at : all) {
      Vec score = at.padded(load(scores + at.index) * scale, -HUGE_VALF);
      if (at.index < begin) score = hn::IfThenElse(hn::FirstN(kFloats, begin - at.index), hidden, score);
      store(scores + at.index, score);
      largest = hn::Max(largest, score);
    }
    largest = hn::MaxOfLanes(kFloats, largest);
    Vec sum = splat(0);
    for (const Lanes at : all) {
      const Vec weight = exp(load(scores + at.index) - largest);
      store(scores + at.index, weight);
      sum += weight;
    }
    return {hn::GetLane(largest), sum_of_lanes(sum)};
  }

  /// A value that a row does not see may be a NaN, so a weight of zero would not hide it.
  void add_values(int page) const {
    const Tile page_values = values(page);
    const KeyRange common = call_.seen_by_all(run_);
    if (common.begin <= page && page + kPage <= common.end) {
      return Multiplier().add(scores_of(page), page_values, outs_);
    }
    for (int64_t row = 0; row < rows_; ++row) {
      const KeyRange seen = seen_in(row).within({page, page + kPage});
      const float* weights = scores_of(page).row(row);
      for (int64_t column = 0; column < outs_.columns; column += kBlockColumns) {
        float* out = outs_.row(row) + column;
        Vec left = splat(0);
        Vec right = splat(0);
        for (int key = seen.begin - page; key < seen.end - page; ++key) {
          left = hn::MulAdd(splat(weights[key]), load(page_values.row(key) + column), left);
          right = hn::MulAdd(splat(weights[key]), load(page_values.row(key) + column + kLanes), right);
        }
        store(out, load(out) + left);
        store(out + kLanes, load(out + kLanes) + right);
      }
    }
  }

  const CachedCall& call_;
  Run run_;
  int kv_head_;
  int span_;
  int64_t head_dim_;
  int64_t group_;
  int64_t rows_;
  float* page_;
  Tile queries_{};
  Tile outs_{};
  Tile scores_{};
};

}  // namespace lockstep::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
