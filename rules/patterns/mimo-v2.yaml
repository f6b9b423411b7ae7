id: mimo-v2
summary: MiMo-V2-Flash
explanation: |
  Most layers see only a window of tokens, and have a sink for each head and twice as many keys and values. The
  experts are routed as DeepSeek-V3's are, with logits in fp32.

  The published config has keys that vLLM and SGLang read, and in whose place transformers has defaults. A model for
  which the two differ is neither proved nor run. vLLM's window is one token shorter than that of transformers, which
  the run follows.
model_types: [mimo_v2_flash]
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.post_attention_layernorm"]
# MLX stores the experts in a layout of its own. The order of a fused qkv_proj depends on how the model was sharded.
unless: ["{prefix}layers.{n}.mlp.switch_mlp.gate_proj", "{prefix}layers.{n}.self_attn.qkv_proj"]

config_keys:
  [num_hidden_layers, intermediate_size, attention_bias, layer_types, mlp_layer_types, rope_scaling, rope_parameters,
   routed_scaling_factor, n_shared_experts, sliding_window_size, hybrid_layer_pattern, moe_layer_freq, rope_theta,
   swa_rope_theta, partial_rotary_factor, swa_num_attention_heads, swa_num_key_value_heads, swa_head_dim, swa_v_head_dim,
   add_swa_attention_sink_bias, add_full_attention_sink_bias, scoring_func, is_causal]
defaults:
  hidden_size: 4096
  num_attention_heads: 64
  num_key_value_heads: 4
  head_dim: 192
  v_head_dim: 128
  hidden_act: silu
  rms_norm_eps: 1e-5
  layernorm_epsilon: =rms_norm_eps
  sliding_window: 129
  attention_value_scale: 0.707
  moe_intermediate_size: 2048
  n_routed_experts: 256
  num_experts_per_tok: 8
  n_group: 1
  topk_group: 1
  norm_topk_prob: true
settings:
  routed_scaling_factor: =routed_scaling_factor or 1
  head_size: =head_dim
  # What transformers does.
  usually_slides: =layer_types[layer] == "sliding_attention" if layer_types else layer > 0 and (layer + 1) % 6 > 0
  usually_sparse: =mlp_layer_types[layer] == "sparse" if mlp_layer_types else layer > 0
  layer_rope: =get(rope_parameters, "sliding_attention" if slides else "full_attention")
  theta: =get(layer_rope, "rope_theta", 1e4 if slides else 5e6)
  share: =get(layer_rope, "partial_rotary_factor", 0.334)
  # The engines' keys decide which tensors a layer has.
  slides: =get(hybrid_layer_pattern, layer, usually_slides)
  is_sparse: =get(moe_layer_freq, layer, usually_sparse)
  key_heads: =num_key_value_heads * (2 if slides else 1)
unsupported_if:
  - =slides != usually_slides
  - =is_sparse != usually_sparse
  - =(swa_rope_theta if slides else rope_theta) not in (None, theta)
  - =partial_rotary_factor not in (None, share)
  - =layernorm_epsilon != rms_norm_eps
  - =swa_num_attention_heads not in (None, num_attention_heads)
  - =swa_num_key_value_heads not in (None, 2 * num_key_value_heads)
  - =swa_head_dim not in (None, head_dim) or swa_v_head_dim not in (None, v_head_dim)
  - =add_swa_attention_sink_bias == False or add_full_attention_sink_bias
  - =routed_scaling_factor != 1 or n_shared_experts or scoring_func not in (None, "sigmoid")
  - =rope_scaling
  - =is_causal == False

blocks:
  norm:
    requires: [module, from]
    flow:
      - {rms_norm: $module, epsilon: =rms_norm_eps, engine_epsilon: =layernorm_epsilon, engines: [vllm, sglang],
         from: $from, as: normed}

  attention:
    options: {sinks: null}
    flow:
      - use: rotary_attention
        parameters: =layer_rope
        theta: =theta
        share: =share
        window: =(sliding_window_size + 1 if sliding_window_size else sliding_window) if slides else None
        sinks: $sinks

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {use: norm, module: "{layer}input_layernorm", from: residual}
      - use: qkv
        query_size: =num_attention_heads * head_dim
        key_size: =key_heads * head_dim
        value_size: =key_heads * v_head_dim
        needs_bias: =attention_bias
      - {scale: =attention_value_scale, when: =attention_value_scale != None, held_by: "{layer}self_attn", as: v}
      - if: =slides and add_swa_attention_sink_bias != False
        flow:
          - if_present: "{layer}self_attn.sinks"
            flow: [{use: attention, sinks: "{layer}self_attn.sinks"}]
            else: [{use: attention, sinks: "{layer}self_attn.attention_sink_bias"}]
        else:
          - use: attention
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {use: norm, module: "{layer}post_attention_layernorm", from: residual_after_attention}
      - if: =is_sparse
        flow: [{use: deepseek_mixture}]
        else: [{use: gated_mlp}]
      - {add: [residual_after_attention, branch], as: residual}
  - {use: norm, module: "{prefix}norm", from: residual}
  - use: decoder_heads
