id: llama
summary: Llama, Mistral, Mixtral, Qwen2, Qwen3, Qwen-VL, Phi-3 and SmolLM3, also as the text model of a wrapper
explanation: |
  Each branch starts with an RMSNorm, so the projections that read it have tight bounds. Nothing limits
  what a branch adds to the residual stream, so the bounds on MLP outputs and on the stream are usually
  far too loose to prove. Those sites stay unproven until --deep measures them.

  Routing weights come from a softmax and sum to at most 1, so a mixture is bounded by its worst expert.
stock_code_only: true
without_config: true
exact: true
match: ["{prefix}layers.{n}.input_layernorm", "{prefix}layers.{n}.post_attention_layernorm"]
# Gemma has the same names in other places, and norms that multiply by 1 + weight.
# An EAGLE draft model has an fc, and lacks some norms.
unless: ["{prefix}layers.{n}.post_feedforward_layernorm", "{prefix}layers.{n}.pre_feedforward_layernorm", "{prefix}fc"]

families:
  llama: {has_qkv_biases: =attention_bias, has_mlp_biases: =mlp_bias}
  # transformers loads a Mistral that has layer_types as a Ministral.
  mistral: &mistral {num_key_value_heads: 8, has_window: true}
  ministral: *mistral
  ministral3:
    <<: &one_window {rms_norm_eps: 1e-5, sliding_window: null, has_window: true, reads_layer_types: false}
    num_key_value_heads: 8
    head_dim: 128
  mixtral:
    <<: *one_window
    num_key_value_heads: 8
    rope_theta: 1e6
    num_experts_per_tok: 2
    has_experts: true
    expert_size: =intermediate_size
    normalizes_routing: true
  phi3: {<<: *one_window, hidden_size: 3072, rotates_whole_head: false}
  smollm3:
    hidden_size: 2048
    num_attention_heads: 16
    num_key_value_heads: 4
    rope_theta: 2e6
    sliding_window: null
    has_qkv_biases: =attention_bias
    has_mlp_biases: =mlp_bias
    has_window: =use_sliding_window
    slides_by_default: =not rotates
    skips_rope_in_some_layers: true
  qwen2: &qwen2
    num_key_value_heads: 32
    has_qkv_biases: true
    has_window: =use_sliding_window
    slides_by_default: =layer >= max_window_layers
  qwen2_moe:
    hidden_size: 2048
    num_attention_heads: 16
    num_key_value_heads: 16
    has_qkv_biases: =qkv_bias
    has_window: =use_sliding_window
    slides_by_default: =layer % 2 == 0 and layer < max_window_layers
    has_experts: true
    has_shared_expert: true
  qwen3: {<<: *qwen2, head_dim: 128, has_qk_norms: true, has_qkv_biases: =attention_bias}
  qwen3_moe:
    hidden_size: 2048
    num_key_value_heads: 4
    num_experts_per_tok: 8
    has_qk_norms: true
    has_qkv_biases: =attention_bias
    has_window: =use_sliding_window
    reads_layer_types: false
    has_experts: true
  qwen2_vl: &qwen2_vl
    <<: *qwen2
    hidden_size: 8192
    num_attention_heads: 64
    num_key_value_heads: 8
    rms_norm_eps: 1e-5
    rope_theta: 1e6
    max_window_layers: 80
    usual_sections: [16, 24, 24]
  qwen2_vl_text: *qwen2_vl
  qwen2_5_vl: *qwen2_vl
  qwen2_5_vl_text: *qwen2_vl
  qwen3_vl_text:
    <<: &qwen3_vl
      rope_theta: 5e5
      has_qk_norms: true
      has_qkv_biases: =attention_bias
      usual_sections: [24, 20, 20]
      sections_alternate: true
      layers_with_features: =len(get(vision_config, "deepstack_visual_indexes", [8, 16, 24])) if vision_config else 0
    num_key_value_heads: 32
    head_dim: 128
  qwen3_vl_moe_text:
    <<: *qwen3_vl
    hidden_size: 2048
    num_attention_heads: 16
    num_key_value_heads: 16
    has_experts: true
    normalizes_routing: true

config_keys:
  [num_hidden_layers, intermediate_size, attention_bias, mlp_bias, is_causal, vision_config, audio_config,
   rope_scaling, rope_parameters, partial_rotary_factor, no_rope_layers, use_sliding_window, layer_types,
   num_experts, num_local_experts, moe_intermediate_size, shared_expert_intermediate_size, norm_topk_prob,
   mlp_only_layers, decoder_sparse_step]
defaults:
  hidden_size: 4096
  num_attention_heads: 32
  num_key_value_heads: null
  head_dim: null
  hidden_act: silu
  rms_norm_eps: 1e-6
  rope_theta: 1e4
  sliding_window: 4096
  max_window_layers: 28
  no_rope_layer_interval: 4
  num_experts_per_tok: 4
  qkv_bias: true
settings:
  # What a family's code does. Its row above says where it differs.
  has_qk_norms: false
  # attention_bias gives o_proj a bias too. Qwen models that were converted to Llama lack it, and work with zeros there.
  has_qkv_biases: false
  has_mlp_biases: false
  # Whether it ignores partial_rotary_factor.
  rotates_whole_head: true
  skips_rope_in_some_layers: false
  has_window: false
  reads_layer_types: true
  # Whether a layer has the window, where layer_types does not say.
  slides_by_default: true
  has_experts: false
  has_shared_expert: false
  expert_size: =moe_intermediate_size
  normalizes_routing: =norm_topk_prob
  # Qwen-VL rotates by time, row and column. For text the three are equal, which is plain RoPE.
  usual_sections: null
  sections_alternate: false
  # After so many of its first layers, Qwen3-VL adds further features of an image.
  layers_with_features: 0

  # What follows from that and the config.
  head_size: =head_dim or hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =(num_key_value_heads or num_attention_heads) * head_size
  experts: =num_local_experts or num_experts
  is_sparse: >-
    =has_experts and experts != 0
    and layer not in (mlp_only_layers or []) and (layer + 1) % (decoder_sparse_step or 1) == 0
  rope: =rope_scaling or rope_parameters
  rotary_share: =get(rope, "partial_rotary_factor", partial_rotary_factor or 1)
  rotates: >-
    =not skips_rope_in_some_layers
    or (no_rope_layers[layer] if no_rope_layers else (layer + 1) % no_rope_layer_interval)
  slides: >-
    =has_window
    and (layer_types[layer] == "sliding_attention" if reads_layer_types and layer_types else slides_by_default)
  # Embedding models set is_causal to false.
  sees_ahead: =is_causal == False
  has_language_head: ="CausalLM" in str(architectures) or "Generation" in str(architectures)
unsupported_if:
  - rotates_whole_head and rotary_share != 1
  - model_type == "ministral3" and not rope
# Past its original context, Ministral 3 scales queries up by their position. The bound on RoPE allows for that.
longest_input: =get(rope, "original_max_position_embeddings")

blocks:
  mixture:
    flow:
      - {affine: ["{layer}mlp.gate", "{layer}block_sparse_moe.gate"], outputs: =experts, as: router_logits}
      - {route: [normed, router_logits], top: =num_experts_per_tok, normalize: =normalizes_routing, as: routed}
      # The names are Qwen's, Mixtral's, and those that MLX gives each.
      - use: experts
        size: =expert_size
        gate: ["{layer}mlp.experts.{expert}.gate_proj", "{layer}block_sparse_moe.experts.{expert}.w1",
               "{layer}mlp.switch_mlp.gate_proj", "{layer}block_sparse_moe.switch_mlp.gate_proj"]
        up: ["{layer}mlp.experts.{expert}.up_proj", "{layer}block_sparse_moe.experts.{expert}.w3",
             "{layer}mlp.switch_mlp.up_proj", "{layer}block_sparse_moe.switch_mlp.up_proj"]
        down: ["{layer}mlp.experts.down_proj",
               "{layer}mlp.experts.{expert}.down_proj", "{layer}block_sparse_moe.experts.{expert}.w2",
               "{layer}mlp.switch_mlp.down_proj", "{layer}block_sparse_moe.switch_mlp.down_proj"]
      - if: =has_shared_expert
        flow:
          - {affine: "{layer}mlp.shared_expert_gate", from: normed}
          - {activation: sigmoid, as: share}
          - use: gated_mlp
            module: "{layer}mlp.shared_expert"
            size: =shared_expert_intermediate_size
            product: shared_gate_times_up
            held_by: null
            as: shared
          - {multiply: [shared, share], as: weighted_shared_expert}
          - {add: [branch, weighted_shared_expert], as: branch}

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config, audio_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {rms_norm: "{layer}input_layernorm", epsilon: =rms_norm_eps, from: residual, as: normed}
      - if_present: "{layer}self_attn.qkv_proj"
        flow:
          - {affine: "{layer}self_attn.qkv_proj", outputs: =query_size + 2 * key_size}
          - {split: [q, k, v], sizes: "=[query_size, key_size, key_size]"}
        else:
          - {use: qkv, needs_bias: =has_qkv_biases}
      - {use: qk_norms, when: =has_qk_norms}
      - use: rotary_attention
        rotates: =rotates
        share: =partial_rotary_factor or 1
        sections: =usual_sections and get(rope, "mrope_section", usual_sections)
        sections_alternate: =sections_alternate
        causal: =not sees_ahead
        window: =sliding_window + int(sees_ahead) if slides and sliding_window else None
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: normed}
      - if: =is_sparse
        flow:
          - use: mixture
        else:
          - if_present: "{layer}mlp.gate_up_proj"
            flow: [{use: fused_gated_mlp, needs_bias: =has_mlp_biases}]
            else: [{use: gated_mlp, needs_bias: =has_mlp_biases}]
      - {add: [residual_after_attention, branch], as: residual}
      - if: =layer < layers_with_features
        flow:
          - {features: residual, after_layer: =layer, as: residual_with_features}
          - {value: residual_with_features, as: residual}
  - {rms_norm: "{prefix}norm", epsilon: =rms_norm_eps, from: residual, as: normed}
  - use: decoder_heads
    predicts: =None if sees_ahead and has_language_head else "next_token"
