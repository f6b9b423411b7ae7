"""Settings of tiny synthetic models with a scan, short convolutions, or several residual streams."""

from tests.support.tiny_families import DECODER

_YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 64}
_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 24, "routed_scaling_factor": 1.7}
_MAMBA2 = {"vocab_size": 300, "hidden_size": 32, "num_hidden_layers": 4, "num_heads": 8, "head_dim": 8}
_NEMOTRON_H = (
    {key: value for key, value in DECODER.items() if key != "num_hidden_layers"}
    | {"head_dim": 16, "mamba_num_heads": 6, "mamba_head_dim": 8, "n_groups": 2, "ssm_state_size": 12, "chunk_size": 8}
    | _EXPERTS
    | {"n_routed_experts": 8, "n_group": 2, "moe_shared_expert_intermediate_size": 40, "moe_latent_size": 16}
)
_GRANITE = (
    DECODER
    | {"layer_types": ["linear_attention", "full_attention"], "num_local_experts": 4, "shared_intermediate_size": 40}
    | {"mamba_n_heads": 4, "mamba_d_state": 12, "mamba_chunk_size": 8, "position_embedding_type": "nope"}
    | {"embedding_multiplier": 3.0, "residual_multiplier": 0.4, "attention_multiplier": 0.2, "logits_scaling": 6.0}
)
_LFM2 = DECODER | {"layer_types": ["conv", "full_attention"]}
_KIMI_LINEAR = (
    DECODER
    | _EXPERTS
    | {"num_key_value_heads": 4, "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 12, "v_head_dim": 16}
    | {"num_local_experts": 4, "n_shared_experts": 2}
    | {"linear_attn_config": {"kda_layers": [1], "full_attn_layers": [2], "num_heads": 3, "head_dim": 8}}
)
_DEEPSEEK_V4 = (
    {key: value for key, value in DECODER.items() if key != "intermediate_size"}
    | _EXPERTS
    | {"num_hidden_layers": 3, "num_key_value_heads": 1, "head_dim": 16, "q_lora_rank": 12, "qk_rope_head_dim": 8}
    | {"o_groups": 2, "o_lora_rank": 10, "sliding_window": 7, "rope_parameters": _YARN, "compress_rope_theta": 500.0}
    | {"layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"]}
    | {"compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 9}}
    | {"index_n_heads": 2, "index_head_dim": 12, "index_topk": 128, "hc_mult": 3, "hc_sinkhorn_iters": 3}
    | {"n_routed_experts": 4, "num_hash_layers": 1, "swiglu_limit": 1.5, "num_nextn_predict_layers": 0, "hc_eps": 0.01}
)

MODELS = {
    "mamba2": ("Mamba2ForCausalLM", _MAMBA2 | {"n_groups": 2, "state_size": 12, "chunk_size": 8, "use_bias": True}),
    "nemotron-h": ("NemotronHForCausalLM", _NEMOTRON_H | {"hybrid_override_pattern": "M-*E", "conv_kernel": 3}),
    "granite-hybrid": ("GraniteMoeHybridForCausalLM", _GRANITE),
    "lfm2": ("Lfm2ForCausalLM", _LFM2 | {"block_multiple_of": 16, "block_ffn_dim_multiplier": 1.2}),
    "lfm2-moe": (
        "Lfm2MoeForCausalLM",
        _LFM2 | _EXPERTS | {"num_dense_layers": 1, "num_experts": 4, "conv_bias": True, "conv_L_cache": 4},
    ),
    "kimi-linear": ("KimiLinearForCausalLM", _KIMI_LINEAR),
    "deepseek-v4": ("DeepseekV4ForCausalLM", _DEEPSEEK_V4),
}
