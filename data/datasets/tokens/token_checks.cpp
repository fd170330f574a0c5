#include <algorithm>
#include <map>

#include <lockstep/data/datasets/tokens/token_checks.h>

namespace lockstep {

std::string describe_shape(const Hdf5Array& array) {
  const Hdf5Layout& layout = array.layout();
  return fmt::format("shape {}{}", to_string(layout.shape), layout.varying_rows ? " of varying rows" : "");
}

void check_token_shapes(const Hdf5Array& tokens, const std::vector<Hdf5Array*>& arrays) {
  const Hdf5Layout& wanted = tokens.layout();
  if (wanted.shape.size() > (wanted.varying_rows ? 1U : 2U) ||
      (wanted.shape.size() == 2 && wanted.shape[1] == 0)) {
    fail(Category::data, "{} has {}, where a 1-D stream, 2-D rows or a list of varying rows was expected",
         tokens.where(), describe_shape(tokens));
  }
  for (const Hdf5Array* array : arrays) {
    if (array->is_packed()) {
      fail(Category::data,
           "{} has scale_factor, add_offset or _Unsigned, which tokens cannot have\nStore plain integers.",
           array->where());
    }
    if (array->layout().shape == wanted.shape && array->layout().varying_rows == wanted.varying_rows)
      continue;
    fail(Category::data, "{} has {}, where the inputs' {} was expected", array->where(),
         describe_shape(*array), describe_shape(tokens));
  }
}

void check_vocabulary(const TokenAttributes& attributes, Hdf5Array& tokens, Hdf5Array* labels,
                      int64_t vocabulary) {
  if (attributes.vocabulary && *attributes.vocabulary > vocabulary) {
    fail(Category::data,
         "{} was prepared for a vocabulary of {}, but the model's is {}\n"
         "Raise model.vocab_size, or prepare the file with the model's tokenizer.",
         tokens.where(), *attributes.vocabulary, vocabulary);
  }
  for (Hdf5Array* array : {&tokens, labels}) {
    if (array == nullptr) continue;
    for (const Hdf5Array* store : array->stores()) {
      const std::optional<int64_t> limit = store->layout().number.exact_up_to();
      if (!limit || *limit >= vocabulary - 1) continue;
      fail(Category::data,
           "{} holds floats that round whole numbers above {}, and the vocabulary is {}\n"
           "Write the tokens again as integers.",
           store->where(), *limit, vocabulary);
    }
  }
}

std::optional<int64_t> apparent_padding(Hdf5Array& tokens, std::optional<int64_t> known) {
  // Prose seldom ends in so many of one token, and never in many rows.
  constexpr int64_t kTellingRepeats = 3;
  constexpr int64_t kRowsForEachPadded = 4;
  constexpr int64_t kRowsSearched = 64;
  const Shape& shape = tokens.layout().shape;
  if (shape.size() != 2) return std::nullopt;
  const int64_t searched = std::min(shape[0], kRowsSearched);
  std::vector<int64_t> ids(shape[1]);
  std::map<int64_t, int64_t> rows_ending_in;
  for (int64_t index = 0; index < searched; ++index) {
    tokens.read(index * shape[0] / searched * shape[1], ids);
    const auto text_end =
        std::find_if(ids.rbegin(), ids.rend(), [&](int64_t id) { return id != ids.back(); });
    if (text_end == ids.rend()) continue;
    if (ids.back() == known) return known;
    if (text_end - ids.rbegin() < kTellingRepeats) continue;
    const int64_t padded = ++rows_ending_in[ids.back()];
    if (padded > 1 && padded * kRowsForEachPadded >= searched) return ids.back();
  }
  return std::nullopt;
}

int64_t longest_row_of(const Hdf5Array& tokens, const TokenAttributes& attributes) {
  const Hdf5Layout& layout = tokens.layout();
  if (layout.shape.size() == 2) return layout.shape[1];
  if (!layout.varying_rows)
    fail(Category::config, "data.seq_len is needed to cut samples from the token stream in {}",
         tokens.where());
  if (!attributes.longest_row)
    fail(Category::config, "data.seq_len is needed to pad the rows of varying length in {}", tokens.where());
  return *attributes.longest_row;
}

}  // namespace lockstep
