#pragma once

#include <lockstep/experiment/gguf/gguf_format.h>
#include <lockstep/experiment/hugging_face/model_metadata.h>

namespace lockstep {

/// Adds the vocabulary, the chat template, and the tokens that begin and end texts, for a model with so many
/// embeddings. Refuses a tokenizer whose chats or ordinary texts would get other ids from llama.cpp, and
/// returns warnings about any other text that would.
std::vector<std::string> add_gguf_tokenizer(const ModelMetadata& metadata, int64_t embeddings,
                                            GgufKeys& keys);

}  // namespace lockstep
