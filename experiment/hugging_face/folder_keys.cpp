#include <algorithm>
#include <array>
#include <sstream>

#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <lockstep/core/base/error.h>
#include <lockstep/core/settings/notes.h>
#include <lockstep/data/files/utf8.h>
#include <lockstep/experiment/hugging_face/folder_keys.h>

namespace lockstep {
namespace {

struct UnreadKeys {
  FolderFile file;
  const char* patterns;           // as in a shell, with spaces between them
  const char* neutral = nullptr;  // as JSON: the only value that passes, besides null
};

constexpr auto kUnreadKeys = std::to_array<UnreadKeys>({
    // Where the model came from, and what tools other than transformers have noted.
    {FolderFile::config,
     "_* *_version unsloth_* transformers.js_config is_llama_config name_or_path model_name finetuning_task "
     "max_seq_length max_sequence_length directionality pooler_fc_size pooler_num_* pooler_size_per_head "
     "pooler_type "
     "n_special predict_special_tokens"},
    // How transformers computes and what it returns, which leaves the function as it is.
    {FolderFile::config,
     "attn_implementation chunk_size_feed_forward gradient_checkpointing output_* pretraining_tp return_dict "
     "tf_legacy_loss torchscript use_bfloat16 use_flash_attn use_flash_attention*"},
    // For the tokenizer, for pipelines, or for a head that the task does not have.
    {FolderFile::config,
     "*_token_id *_token_ids tokenizer_class tokenizer_padding_side tokenizer_model_max_length prefix "
     "num_labels problem_type classifier_dropout sentence_transformers sbert_ce_default_activation_function "
     "is_decoder"},
    // Lockstep's own, which only some tasks read.
    {FolderFile::config,
     "input_normalization input_columns target_classes default_max_length default_prompt normalize "
     "truncate_dim"},
    {FolderFile::config,
     "add_cross_attention is_encoder_decoder tie_encoder_decoder rope_interleaved use_mrope attention_bias "
     "mlp_bias use_sliding_window",
     "false"},
    {FolderFile::config, "is_causal", "true"},
    {FolderFile::config, "pruned_heads auto_map", "{}"},

    // The caller decides how long and how many.
    {FolderFile::generation, "max_length max_time num_return_sequences"},
    // Only beam search reads these, and only assisted generation those that follow.
    {FolderFile::generation, "early_stopping length_penalty num_beam_groups diversity_penalty"},
    {FolderFile::generation,
     "assistant_* is_assistant num_assistant_* target_lookbehind prompt_lookup_num_tokens "
     "max_matching_ngram_size"},
    // The same tokens come out with or without these.
    {FolderFile::generation,
     "_* transformers_version bos_token_id pad_token_id decoder_start_token_id use_cache cache_* "
     "max_cache_len compile_config disable_compile continuous_batching_config low_memory prefill_chunk_size "
     "output_* return_dict_in_generate renormalize_logits remove_invalid_values trust_remote_code "
     "chat_format attn_implementation"},
    {FolderFile::generation, "num_beams typical_p encoder_repetition_penalty guidance_scale", "1"},
    {FolderFile::generation, "epsilon_cutoff eta_cutoff penalty_alpha encoder_no_repeat_ngram_size", "0"},
    {FolderFile::generation, "token_healing use_mtp", "false"},

    // The form of the processor's inputs and outputs. Stored images have their channels already.
    {FolderFile::preprocessor,
     "_* processor_class do_convert_rgb data_format input_data_format device disable_grouping "
     "return_tensors"},
    {FolderFile::preprocessor, "do_pad", "false"},

    // How vectors are compared, once they are made.
    {FolderFile::sentence_model, "__version__ requirements similarity_fn_name"},
    {FolderFile::sentence_model, "model_type", R"("SentenceTransformer")"},
    {FolderFile::sentence_encoder, "unpad_inputs"},
    {FolderFile::sentence_encoder, "transformer_task", R"("feature-extraction")"},
    {FolderFile::sentence_encoder, "module_output_name", R"("token_embeddings")"},
    {FolderFile::sentence_encoder, "modality_config",
     R"({"text": {"method": "forward", "method_output_name": "last_hidden_state"}})"},
    {FolderFile::sentence_encoder, "*_args *_kwargs", "{}"},
    {FolderFile::pooling, "*embedding_dimension"},
});

constexpr const char* kSteeringKeys =
    "do_sample temperature top_[khp] min_p typical_p *_cutoff *repetition_penalty *no_repeat_ngram_size "
    "m[ai][xn]_length m[ai][xn]_new_tokens bad_words_ids *suppress_tokens forced_[be]os_token_id "
    "sequence_bias "
    "num_beams num_beam_groups diversity_penalty *length_penalty early_stopping num_return_sequences "
    "penalty_alpha guidance_scale stop_strings remove_invalid_values return_dict_in_generate";

bool is_among_patterns(const std::string& key, const char* patterns) {
  std::istringstream words(patterns);
  for (std::string pattern; words >> pattern;) {
    if (fnmatch(pattern.c_str(), key.c_str(), 0) == 0) return true;
  }
  return false;
}

}  // namespace

void refuse_unread_keys(const Settings& file, FolderFile kind) {
  const auto given = nlohmann::json::parse(file.to_json());
  for (const auto& item : given.items()) {
    const std::string& key = item.key();
    if (item.value().is_null() || file.notes().find(key) != nullptr) continue;
    if (kind == FolderFile::config && steers_generation(key)) continue;
    const auto* listed = std::ranges::find_if(kUnreadKeys, [&](const UnreadKeys& keys) {
      return keys.file == kind && is_among_patterns(key, keys.patterns);
    });
    const bool is_listed = listed != kUnreadKeys.end();
    if (is_listed && (listed->neutral == nullptr || item.value() == nlohmann::json::parse(listed->neutral)))
      continue;
    fail(Category::data, "{} sets {} to {}, {}\nIf the model is to run without it, remove that key.",
         file.as_written(key)->origin.file, terminal_safe(key),
         terminal_safe(item.value().dump().substr(0, 100)),
         is_listed ? fmt::format("but Lockstep supports only {}", listed->neutral)
                   : "which may change the results, and Lockstep does not support it");
  }
}

bool steers_generation(std::string_view key) {
  return is_among_patterns(std::string(key), kSteeringKeys);
}

}  // namespace lockstep
