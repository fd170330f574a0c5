#include <lockstep/data/token_checks.h>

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
