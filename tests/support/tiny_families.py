"""Settings of tiny synthetic models with latent attention, linear attention, or routing of their own."""

DECODER = {
    "vocab_size": 300,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 8.0, "original_max_position_embeddings": 64}
MSCALE = YARN | {"beta_fast": 32.0, "beta_slow": 1.0, "mscale": 1.0, "mscale_all_dim": 1.0}
_ROUTED = {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
# transformers declares a draft layer by default, and saves none.
_ROUTED |= {"num_nextn_predict_layers": 0}
GROUPED = _ROUTED | {"n_routed_experts": 12, "n_group": 4, "topk_group": 2, "num_experts_per_tok": 3}
LATENT = (
    DECODER
    | _ROUTED
    | {"num_key_value_heads": 4, "q_lora_rank": 16, "kv_lora_rank": 16, "first_k_dense_replace": 1}
    | {"qk_rope_head_dim": 8, "qk_nope_head_dim": 12, "v_head_dim": 16}
)
_INDEXED = LATENT | {"index_topk": 256, "index_head_dim": 16, "index_n_heads": 2}
_LINEAR = (
    DECODER
    | {"head_dim": 16, "layer_types": ["linear_attention", "full_attention"]}
    | {"linear_key_head_dim": 8, "linear_value_head_dim": 12, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
)
_SHARED = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
_SHARED |= {"shared_expert_intermediate_size": 40}
_MROPE = {"rope_type": "default", "rope_theta": 1e7, "partial_rotary_factor": 0.25}
_MROPE |= {"mrope_interleaved": True, "mrope_section": [1, 1, 0]}
_GPT_OSS = DECODER | {"head_dim": 16, "intermediate_size": 32, "num_local_experts": 4, "num_experts_per_tok": 2}

MODELS = {
    "deepseek-v3": ("DeepseekV3ForCausalLM", LATENT | GROUPED | {"rope_parameters": MSCALE}),
    "deepseek-v3-plain-q": (
        "DeepseekV3ForCausalLM",
        LATENT | {"q_lora_rank": None, "rope_interleave": False, "norm_topk_prob": False, "n_shared_experts": 2},
    ),
    "kimi-k2": (
        "DeepseekV3ForCausalLM",
        LATENT | {"routed_scaling_factor": 2.827, "rope_parameters": MSCALE | {"rope_theta": 5e4, "beta_fast": 1.0}},
    ),
    "deepseek-v3.2": ("DeepseekV32ForCausalLM", _INDEXED | GROUPED | {"rope_parameters": MSCALE}),
    "glm5": (
        "GlmMoeDsaForCausalLM",
        _INDEXED | {"num_hidden_layers": 3, "indexer_types": ["full", "shared", "full"]},
    ),
    "glm4-moe-lite": ("Glm4MoeLiteForCausalLM", LATENT),
    "glm": ("GlmForCausalLM", DECODER | {"head_dim": 16}),
    "glm4": ("Glm4ForCausalLM", DECODER | {"head_dim": 16}),
    "glm4-moe": (
        "Glm4MoeForCausalLM",
        DECODER | _ROUTED | {"head_dim": 16, "use_qk_norm": True, "attention_bias": True, "routed_scaling_factor": 2.5},
    ),
    "qwen3-next": ("Qwen3NextForCausalLM", _LINEAR | _SHARED),
    "qwen3.5": ("Qwen3_5ForCausalLM", _LINEAR | {"rope_parameters": _MROPE}),
    "qwen3.5-moe": ("Qwen3_5MoeForCausalLM", _LINEAR | _SHARED | {"rope_parameters": _MROPE}),
    "gpt-oss": ("GptOssForCausalLM", _GPT_OSS | {"sliding_window": 7}),
    "gpt-oss-clamped": ("GptOssForCausalLM", _GPT_OSS | {"intermediate_size": 24, "swiglu_limit": 1.0}),
    "minimax-m2": (
        "MiniMaxM2ForCausalLM",
        DECODER | {"head_dim": 16, "rotary_dim": 8, "num_local_experts": 4, "num_experts_per_tok": 2},
    ),
}
