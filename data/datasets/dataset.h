#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <lockstep/core/graph/tensor_spec.h>
#include <lockstep/data/datasets/sample_order.h>

namespace lockstep {

/// The target of a position or a sample that adds nothing to the loss.
inline constexpr int32_t kNoTarget = -100;

/// What follows the last token of a text that an encoder reads.
inline constexpr int32_t kNoToken = -1;

/// What a model and its loss take, which decides how files are read.
struct DataNeeds {
  enum class Inputs {
    sequence,   ///< int32 [length], for predicting each next token.
    text,       ///< int32 [1, length]: at least one token, and then kNoToken.
    text_pair,  ///< int32 [2, length]: two such texts that belong together.
    image,      ///< FP32 [height, width, channels].
    values,     ///< FP32 of any shape.
  };
  enum class Targets {
    none,    ///< int32 [0].
    tokens,  ///< int32 [length]: the next tokens of a sequence, or the masked ones of a text.
    label,   ///< int32 []: a class below `outputs`.
    values,  ///< FP32 [outputs].
  };
  /// What the loss takes as values. Without targets, it is said of an autoencoder's inputs.
  enum class Values { any, probabilities, distribution };

  /// What the model calls its columns or its classes, in its own order, if that is known. A file that names
  /// its own is matched to these.
  struct Names {
    std::vector<std::string> list;
    std::string source;  ///< The model or the file that they come from.
  };

  /// Of one sample, whose texts have this length.
  TensorSpec target_spec(int64_t length = 0) const;

  Inputs inputs = Inputs::sequence;
  Targets targets = Targets::tokens;
  int64_t outputs = 0;
  int64_t vocabulary = 0;
  int64_t token_types = 0;  ///< How many the model tells apart.
  int64_t channels = 0;     ///< Of an image, if the model has a fixed number.
  Values values = Values::any;
  bool takes_preferences = false;  ///< In place of each sequence, a chosen and a rejected one.
  bool takes_negatives = false;  ///< After a pair of texts, a third that does not belong, if files have one.
  std::optional<int64_t> padding;  ///< The model's token for it, if it has one.
  Names columns;
  Names classes;
};

/// One sample as it is read. All elements are 32-bit words: int32, or the bits of FP32.
struct SampleFormat {
  int64_t input_words() const { return inputs.elements() * (has_token_types ? 2 : 1); }
  int64_t target_words() const { return targets.elements(); }

  /// A chosen and a rejected sequence, whose inputs and targets are both [2, length].
  bool is_preference() const { return targets.dtype == DType::i32 && targets.shape.size() == 2; }
  bool is_text() const { return has_texts() && !is_preference(); }
  int64_t texts() const { return has_texts() ? inputs.rows() : 1; }  ///< A sequence counts as one.
  bool has_texts() const { return inputs.dtype == DType::i32 && inputs.shape.size() == 2; }
  bool has_token_targets() const {
    return is_preference() || (targets.dtype == DType::i32 && targets.shape == Shape{inputs.columns()});
  }

  /// Whether the loss takes a packed pass for one sample.
  bool packs_into_one() const { return has_token_targets() && !is_preference(); }

  TensorSpec inputs;
  TensorSpec targets;
  bool has_token_types = false;  ///< Then as many of those follow the inputs, with 0 for padding.

  bool operator==(const SampleFormat&) const = default;
};

/// All that a sample's random crop, flip or mask depends on, which makes them the same on any layout.
struct Draw {
  uint64_t seed = 0;
  int64_t position = 0;  ///< In the run's order of samples, through all epochs.
};

/// Where a row of tokens counts as ending.
enum class RowEnd {
  last_token,   ///< Where the file says.
  last_target,  ///< Also where only one token repeats, without a target: a causal loss does not depend on
                ///< that.
};

/// Samples of one format, numbered from 0. Several threads may read at once.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual SampleFormat format() const = 0;

  /// One without a name, unless this is a mixture.
  virtual const std::vector<MixedSource>& sources() const = 0;
  int64_t samples() const { return sources().back().first + sources().back().samples; }

  /// "15685 samples of 64 tokens in train.h5".
  virtual std::string description() const = 0;

  /// Without a draw, as in evaluation, a sample is the same at every read and is not augmented.
  virtual void read_words(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets,
                          std::optional<Draw> draw) const = 0;

  void read(int64_t sample, std::span<int32_t> inputs, std::span<int32_t> targets) const {
    read_words(sample, inputs, targets, std::nullopt);
  }

  /// Whether every sample is known to have no padding, and no token without a target.
  virtual bool is_dense() const { return is_floating(format().inputs.dtype); }

  /// For samples of tokens: the length of each of a sample's texts, which is at least 1.
  virtual void measure(int64_t sample, RowEnd end, std::span<int32_t> lengths) const;

  /// Whether other ranks have checked most of its files, which this one opens only when it reads them.
  virtual bool opens_files_late() const { return false; }

  /// Whether threads that read far apart gain from it, and do not evict each other's chunks.
  virtual bool suits_several_readers() const { return false; }

  /// Warns, once, if the files are stored in a way that makes reading in random order slow.
  virtual void warn_if_slow_to_shuffle() const {}

  /// "chat (30 samples) at 1/4, web (9000 samples) at 3/4". Checkpoints compare this text.
  virtual std::optional<std::string> mixture() const { return std::nullopt; }

  /// The tokenizer that the files record. Files that record different ones are refused.
  virtual std::optional<std::string> tokenizer() const { return std::nullopt; }

  /// The token that ends a document, if all files that record one agree.
  virtual std::optional<int32_t> end_of_text() const { return std::nullopt; }

  /// The tokens with which answers end, if files of chats record them.
  virtual std::set<int32_t> ends_of_turns() const { return {}; }

  /// Whether a sample is one document whatever tokens it holds, as a chat is.
  virtual bool is_one_document(int64_t /*sample*/) const { return false; }

  /// Refuses data of which truncation leaves most samples nothing to learn from.
  virtual void check_truncation() const {}

  /// The first file of chats, or else the first that records a tokenizer, or else the first of all.
  virtual const std::string& first_file() const = 0;
};

}  // namespace lockstep
