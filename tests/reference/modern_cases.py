"""Tiny hybrids and mixtures of experts. transformers makes their folders and trains them in each test."""

from cases import VOCABULARY

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
DECODER = COMMON | {"max_position_embeddings": 256, "num_attention_heads": 4, "num_key_value_heads": 2}
ROUTING = {"num_experts_per_tok": 2, "router_aux_loss_coef": 0.05, "output_router_logits": True}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 100.0}
HYBRID = DECODER | {
    # A document's first token is normalised to the sign of q·k. With a small epsilon the gradient then has
    # spikes, and float32 strays by 0.01 in transformers too.
    "rms_norm_eps": 0.03,
    "head_dim": 16,
    "layer_types": ["linear_attention", "full_attention"],
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 4,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5},
}

MIXTURES = {
    "qwen3_moe": DECODER
    | ROUTING
    | {"num_hidden_layers": 3, "mlp_only_layers": [1], "intermediate_size": 24, "head_dim": 12}
    | {"num_experts": 8, "moe_intermediate_size": 16},
    "mixtral": DECODER | ROUTING | {"num_local_experts": 4, "intermediate_size": 20, "sliding_window": 9},
    "gpt_oss": DECODER
    | ROUTING
    | {
        "num_local_experts": 8,
        "intermediate_size": 32,
        "head_dim": 8,
        "sliding_window": 5,
        "swiglu_limit": 1.5,
    }
    | {"rope_parameters": YARN | {"truncate": False}},
    "deepseek_v3": DECODER
    | {"num_hidden_layers": 3, "first_k_dense_replace": 1, "intermediate_size": 24, "num_key_value_heads": 4}
    | {"q_lora_rank": 12, "kv_lora_rank": 10, "qk_rope_head_dim": 6, "qk_nope_head_dim": 10, "v_head_dim": 8}
    | {"n_routed_experts": 12, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3}
    | {"moe_intermediate_size": 8, "n_shared_experts": 2, "aux_loss_alpha": 0.02, "bias_update_rate": 0.01}
    | {"rope_parameters": YARN | {"mscale": 1.0, "mscale_all_dim": 0.7}},
    "qwen3_5_moe_text": HYBRID
    | ROUTING
    | {"num_experts": 8, "moe_intermediate_size": 8, "shared_expert_intermediate_size": 12},
}
RECURRENT = {
    "qwen3_5_text": HYBRID
    | {"intermediate_size": 24, "tie_word_embeddings": True, "linear_conv_kernel_dim": 3},
    "mamba2": COMMON
    | {"num_heads": 8, "head_dim": 8, "n_groups": 2, "state_size": 6, "chunk_size": 16, "use_bias": True},
}
MODERN = MIXTURES | RECURRENT

GEMMA3_TEXT = DECODER | {"intermediate_size": 24, "head_dim": 8, "sliding_window": 5}
QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 8, "num_heads": 2, "out_hidden_size": 32}
MULTIMODAL = {
    "qwen3_5": {
        "text_config": RECURRENT["qwen3_5_text"],
        "vision_config": QWEN_VISION | {"patch_size": 2, "num_position_embeddings": 4},
        "tie_word_embeddings": True,
    },
    "qwen3_5_moe": {
        "text_config": MIXTURES["qwen3_5_moe_text"],
        "vision_config": QWEN_VISION | {"patch_size": 2, "num_position_embeddings": 4},
    },
    "gemma3": {
        "text_config": GEMMA3_TEXT
        | {"final_logit_softcapping": 2.0, "layer_types": ["sliding_attention", "full_attention"]},
        "vision_config": {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
        | {"num_attention_heads": 2, "image_size": 4, "patch_size": 2},
        "mm_tokens_per_image": 4,
    },
}
