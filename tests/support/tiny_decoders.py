"""Settings of tiny synthetic decoders with ordinary attention, other than Llama, Mistral, Qwen and Gemma."""

from tests.support.tiny_families import DECODER, GROUPED, LATENT, MSCALE, YARN

_HALF_SLIDING = {"sliding_window": 7, "layer_types": ["sliding_attention", "full_attention"]}
_GRANITE = DECODER | {"embedding_multiplier": 12.0, "attention_multiplier": 0.2}
_GRANITE |= {"residual_multiplier": 0.22, "logits_scaling": 8.0, "tie_word_embeddings": True}
_GRANITE_MOE = _GRANITE | {"num_local_experts": 4}
_PLAIN = {key: value for key, value in DECODER.items() if key not in ("intermediate_size", "num_key_value_heads")}
_OPT = _PLAIN | {"ffn_dim": 48}
_HALF_ROTARY = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.5}
_BY_LAYER_TYPE = {"sliding_attention": {"rope_type": "default", "rope_theta": 500.0}, "full_attention": YARN}
_NTK = {"rope_type": "dynamic", "rope_theta": 1e4, "alpha": 1000.0, "factor": 1.0}
# Its stacked down projections are square, so only the pattern can say which way round they are.
LLAMA4 = DECODER | {"head_dim": 16, "intermediate_size": 32, "intermediate_size_mlp": 48, "num_local_experts": 4}
LLAMA4 |= {"num_experts_per_tok": 2, "no_rope_layer_interval": 2, "floor_scale": 8, "attn_scale": 0.3}
STEP = (
    DECODER | _HALF_SLIDING | {"head_dim": 16, "num_sliding_attention_heads": 6, "mlp_layer_types": ["dense", "sparse"]}
)
STEP |= {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "share_expert_dim": 40}
STEP |= {"moe_router_scaling_factor": 3.0, "swiglu_limits": [0.0, 1.0], "swiglu_limits_shared": [0.0, 1.5]}
STEP |= {"rope_parameters": _BY_LAYER_TYPE | {"full_attention": _HALF_ROTARY}}

MODELS = {
    "deepseek-v2": (
        "DeepseekV2ForCausalLM",
        LATENT
        | GROUPED
        | {"topk_method": "group_limited_greedy", "routed_scaling_factor": 16.0}
        | {"rope_parameters": MSCALE | {"mscale": 0.707, "mscale_all_dim": 0.707}},
    ),
    "granite": ("GraniteForCausalLM", _GRANITE | {"attention_bias": True, "mlp_bias": True}),
    "granitemoe": ("GraniteMoeForCausalLM", _GRANITE_MOE),
    "granitemoe-shared": ("GraniteMoeSharedForCausalLM", _GRANITE_MOE | {"shared_intermediate_size": 40}),
    "ernie4.5": ("Ernie4_5ForCausalLM", DECODER | {"head_dim": 16, "use_bias": True}),
    "hunyuan": ("HunYuanDenseV1ForCausalLM", DECODER | {"head_dim": 16, "rope_parameters": _NTK}),
    "seed-oss": ("SeedOssForCausalLM", DECODER | {"head_dim": 16}),
    "helium": ("HeliumForCausalLM", DECODER | {"head_dim": 8}),
    "arcee": ("ArceeForCausalLM", DECODER | {"mlp_bias": True}),
    "cwm": ("CwmForCausalLM", DECODER | {"head_dim": 16, "sliding_window": 7, "max_position_embeddings": 16384}),
    "olmoe": ("OlmoeForCausalLM", DECODER | {"num_experts": 4, "num_experts_per_tok": 2}),
    "olmo2": ("Olmo2ForCausalLM", DECODER | {"attention_bias": True}),
    "olmo3": ("Olmo3ForCausalLM", DECODER | _HALF_SLIDING | {"rope_parameters": _BY_LAYER_TYPE}),
    "exaone4": ("Exaone4ForCausalLM", DECODER | _HALF_SLIDING),
    "cohere": ("CohereForCausalLM", DECODER | {"attention_bias": True}),
    "cohere2": ("Cohere2ForCausalLM", DECODER | _HALF_SLIDING | {"logit_scale": 0.25}),
    "phi": ("PhiForCausalLM", DECODER | {"qk_layernorm": True, "rope_parameters": _HALF_ROTARY}),
    "starcoder2": ("Starcoder2ForCausalLM", DECODER | {"sliding_window": 7}),
    "falcon": ("FalconForCausalLM", _PLAIN),
    "falcon-grouped": ("FalconForCausalLM", _PLAIN | {"new_decoder_architecture": True, "num_kv_heads": 2}),
    "falcon-sequential": ("FalconForCausalLM", _PLAIN | {"multi_query": False, "parallel_attn": False, "bias": True}),
    "opt": ("OPTForCausalLM", _OPT),
    "opt-projected": ("OPTForCausalLM", _OPT | {"do_layer_norm_before": False, "word_embed_proj_dim": 16}),
    "llama4": ("Llama4ForCausalLM", LLAMA4),
    "mimo-v2": (
        "MiMoV2FlashForCausalLM",
        DECODER
        | {"num_key_value_heads": 1, "head_dim": 24, "v_head_dim": 16, "sliding_window_size": 6}
        | {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 24, "layernorm_epsilon": 1e-5},
    ),
}
