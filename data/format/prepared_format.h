#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

/// Attributes that `lockstep prepare` puts on a dataset of tokens. Files from elsewhere need none of them.
inline constexpr const char* kFormatAttribute = "lockstep_format";
inline constexpr const char* kTokenizerAttribute = "tokenizer";  ///< TokenizerFiles::identity().
inline constexpr const char* kVocabularyAttribute = "vocabulary";
inline constexpr const char* kEndOfTextAttribute = "end_of_text";   ///< If the tokenizer has that token.
inline constexpr const char* kMaskAttribute = "mask";               ///< For chats: the name of their mask.
inline constexpr const char* kLongestRowAttribute = "longest_row";  ///< For chats and sentences.

/// On the tokens of chats: those with which their answers end, and a hash of their template.
inline constexpr const char* kEndsOfTurnsAttribute = "ends_of_turns";
inline constexpr const char* kChatTemplateAttribute = "chat_template";

/// On tokens whose rows are an encoder's texts, in which no token is predicted from those before it.
inline constexpr const char* kContentAttribute = "content";
inline constexpr const char* kSentencesContent = "sentences";

/// The content of tokens whose rows are prompts with their chosen answers, and of those with the rejected.
inline constexpr const char* kPreferencesContent = "preferences";
inline constexpr const char* kRejectedDataset = "rejected_tokens";

/// The masks that `prepare` writes for chats and chosen answers, and for rejected ones.
inline constexpr const char* kLossMaskDataset = "loss_mask";
inline constexpr const char* kRejectedMaskDataset = "rejected_loss_mask";

/// On sentences for which `prepare` was given a prompt, even an empty one: its length in bytes.
inline constexpr const char* kPromptAttribute = "prompt_bytes";

/// On any dataset: a hash of its values, by which a run notices that a file was prepared again.
inline constexpr const char* kContentHashAttribute = "content_hash";

/// Datasets beside the tokens of sentences.
inline constexpr const char* kTokenTypesDataset = "token_type_ids";
inline constexpr const char* kPairsDataset = "pair_tokens";
inline constexpr const char* kNegativesDataset = "negative_tokens";

/// Beside images: the path of each within its folder, as a row of bytes.
inline constexpr const char* kImageFilesDataset = "origin/files";

/// On labels that were text: the name of each class.
inline constexpr const char* kClassesAttribute = "classes";

/// On a table's inputs: the name of each column.
inline constexpr const char* kColumnsAttribute = "columns";

/// An HDF5 attribute takes up to 64 KiB, and 16 bytes for each string.
inline constexpr size_t kMostRecordedNames = 4000;

/// A group with the tokenizer's files as datasets of bytes. The byte tokenizer needs none.
inline constexpr const char* kTokenizerGroup = "tokenizer";
inline constexpr const char* kModelTypeAttribute = "model_type";

/// Raise it when an older reader would misread what is written.
inline constexpr int64_t kPreparedFormat = 1;

}  // namespace lockstep
