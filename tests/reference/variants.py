"""Further reference cases, each of which runs only on the layouts that put it to the test."""

from cases import CASES, GPT2, LLAMA, LONGEST, Case

PLAIN = {key: value for key, value in LLAMA.items() if key not in ("head_dim", "rope_scaling")}
MISTRAL = PLAIN | {"model_type": "mistral", "architectures": ["MistralForCausalLM"], "sliding_window": 5}
# As in the published folders, there is a window that is not in use.
QWEN = PLAIN | {"sliding_window": 4, "use_sliding_window": False, "max_window_layers": 1}
QWEN2 = QWEN | {"model_type": "qwen2", "architectures": ["Qwen2ForCausalLM"], "tie_word_embeddings": True}
QWEN3 = QWEN | {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "head_dim": 12}

FAMILIES = {
    name: Case(model, data="seen")
    for name, model in {
        "mistral": MISTRAL,
        "qwen2": QWEN2,
        "qwen2_windows": QWEN2 | {"use_sliding_window": True, "num_hidden_layers": 3},
        "qwen3": QWEN3,
        "qwen3_windows": QWEN3
        | {
            "use_sliding_window": True,
            "layer_types": ["sliding_attention", "full_attention"],
            "attention_bias": True,
        },
    }.items()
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

ALL_CASES = CASES | FAMILIES | DOCUMENTS | FINETUNING | UNEVEN
