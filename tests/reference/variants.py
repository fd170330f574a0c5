"""Further reference cases, each of which runs only on the layouts that put it to the test."""

from cases import CASES, GPT2, LLAMA, LONGEST, Case

PLAIN = {key: value for key, value in LLAMA.items() if key not in ("head_dim", "rope_scaling")}
MISTRAL = PLAIN | {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 5}
# As in the published folders, there is a window that is not in use.
QWEN = PLAIN | {"sliding_window": 4, "use_sliding_window": False, "max_window_layers": 1}
QWEN2 = QWEN | {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "tie_word_embeddings": True}
QWEN3 = QWEN | {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "head_dim": 12}


def relative(model_type, architecture, **keys):
    tokens = {"pad_token_id": None, "bos_token_id": 1, "eos_token_id": 2}
    return PLAIN | tokens | {"model_type": model_type, "architectures": [architecture]} | keys


YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32, "beta_fast": 4}
SMOLLM3 = relative("smollm3", "SmolLM3ForCausalLM", no_rope_layer_interval=2, tie_word_embeddings=True)
OLMO2 = relative("olmo2", "Olmo2ForCausalLM")
OLMO3 = relative("olmo3", "Olmo3ForCausalLM", num_hidden_layers=4, sliding_window=5, rope_scaling=YARN)
PHI3 = relative(
    "phi3",
    "Phi3ForCausalLM",
    sliding_window=7,
    partial_rotary_factor=0.75,
    max_position_embeddings=1024,
    original_max_position_embeddings=LONGEST,
    rope_scaling={"type": "longrope", "short_factor": [1.0, 1.5, 2.5], "long_factor": [2.0, 5.0, 9.0]},
)
GEMMA3 = relative(
    "gemma3_text",
    "Gemma3ForCausalLM",
    head_dim=12,
    query_pre_attn_scalar=20,
    sliding_window=5,
    sliding_window_pattern=2,
    rope_local_base_freq=30.0,
    rope_scaling={"rope_type": "linear", "factor": 2.0},
    final_logit_softcapping=4.0,
    tie_word_embeddings=True,
)
RELATIVES = {"smollm3": SMOLLM3, "olmo2": OLMO2, "olmo3": OLMO3, "phi3": PHI3, "gemma3": GEMMA3}

FAMILIES = {
    name: Case(model, data="seen")
    for name, model in {
        "mistral": MISTRAL,
        "qwen2": QWEN2,
        "qwen2_windows": QWEN2 | {"use_sliding_window": True, "num_hidden_layers": 3},
        "qwen3": QWEN3,
        "qwen3_yarn": QWEN3 | {"rope_scaling": YARN | {"truncate": False, "mscale": 2, "mscale_all_dim": 1}},
        **RELATIVES,
        "smollm3_windows": SMOLLM3
        | {"no_rope_layers": [0, 1], "use_sliding_window": True, "sliding_window": 4},
        "qwen3_windows": QWEN3
        | {
            "use_sliding_window": True,
            "layer_types": ["sliding_attention", "full_attention"],
            "attention_bias": True,
        },
    }.items()
}

RELATIVES_TUNED = {
    f"{name}_lora_uneven": Case(
        model | {"max_position_embeddings": 1024}, "uneven", {"lora": {"rank": 3, "alpha": 5}}, "lora_"
    )
    for name, model in RELATIVES.items()
}

DOCUMENTS = {
    "gpt2_documents": Case(GPT2, data="documents"),
    "llama_documents": Case(LLAMA, data="documents"),
    "mistral_documents": Case(MISTRAL, data="documents"),
}

BIASED = LLAMA | {"attention_bias": True, "mlp_bias": True}
# Every layer has 32 inputs or a multiple on each of two tensor ranks.
WIDE_GPT2 = GPT2 | {"n_embd": 64, "n_inner": 128}
WIDE_LLAMA = LLAMA | {"intermediate_size": 64}


def tuned(model, trains, **finetune):
    return Case(model, finetune=finetune, trains=trains)


def all_but(pattern):
    return f"^(?!.*({pattern}))"


FINETUNING = {
    "frozen_query": tuned(LLAMA, all_but("q_proj"), freeze=["q_proj"]),
    "frozen_scattered": tuned(
        BIASED,
        all_but(r"0\.self_attn\.k_proj\.weight|1\.self_attn\.v_proj\.bias|up_proj|o_proj\.bias|lm_head"),
        freeze=["layers.0.*.k_proj.weight", "1.self_attn.v_proj.bias", "up_proj", "o_proj.bias", "lm_head"],
    ),
    "frozen_first_stage": tuned(LLAMA, r"layers\.1|model\.norm|lm_head", freeze=["embed_tokens", "layers.0"]),
    "frozen_last_stage": tuned(LLAMA, r"layers\.0|embed_tokens", trainable=["embed_tokens", "layers.0"]),
    "only_biases": tuned(GPT2, "bias", trainable=["bias"]),
    "gpt2_lora": tuned(GPT2, "lora_", lora={"rank": 3, "alpha": 12}),
    "llama_lora": tuned(LLAMA, "lora_", lora={"rank": 4, "alpha": 10}),
    "qwen3_lora": tuned(
        QWEN3,
        "lora_|norm",
        lora={"rank": 2, "alpha": 8, "targets": ["q_proj", "v_proj", "down_proj"]},
        trainable=["*norm"],
    ),
    "gpt2_q4_lora": tuned(
        WIDE_GPT2, "lora_", lora={"rank": 2, "alpha": 4, "targets": ["c_attn"]}, quantize="q4_0"
    ),
    "llama_q8_lora": tuned(WIDE_LLAMA, "lora_", lora={"rank": 4, "alpha": 8}, quantize="q8_0"),
    # k_proj is trained and down_proj has 48 inputs, so neither is quantized.
    "llama_q4": tuned(LLAMA, "k_proj|norm", trainable=["k_proj", "*norm"], quantize="q4_0"),
}

LONG_LLAMA = LLAMA | {"max_position_embeddings": LONGEST}
UNEVEN = {
    "gpt2_uneven": Case(GPT2 | {"n_positions": LONGEST}, data="uneven"),
    "llama_uneven": Case(LONG_LLAMA | {"num_hidden_layers": 4}, data="uneven"),
    "lora_uneven": Case(
        MISTRAL | {"max_position_embeddings": LONGEST, "sliding_window": 40},
        data="uneven",
        finetune={"lora": {"rank": 4, "alpha": 10}},
        trains="lora_",
    ),
}

ALL_CASES = RELATIVES_TUNED | CASES | FAMILIES | DOCUMENTS | FINETUNING | UNEVEN
