id: llama
summary: Llama and the families that are built like it, such as Mistral, Qwen3, Phi-3 and Granite, also inside a wrapper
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
  # transformers does not have MiMo. vLLM and SGLang run it as a Qwen2.
  mimo: {<<: *qwen2, unsupported_if: [=use_sliding_window]}
  granite: &granite
    embedding_multiplier: 1
    attention_multiplier: 1
    residual_multiplier: 1
    logits_scaling: 1
    embedding_factor: =embedding_multiplier
    score_scale: =attention_multiplier
    branch_factor: =residual_multiplier
    logit_factor: =1 / logits_scaling
    has_qkv_biases: =attention_bias
    has_output_bias: =attention_bias
    has_mlp_biases: =mlp_bias
    # vLLM then adds windows and sinks.
    unsupported_if: [=layer_types]
  granitemoe: &granitemoe {<<: *granite, num_local_experts: 8, num_experts_per_tok: 2, has_granite_experts: true}
  granitemoeshared: {<<: *granitemoe, shared_mlp_size: =shared_intermediate_size}
  ernie4_5:
    hidden_size: 1024
    num_attention_heads: 16
    num_key_value_heads: 2
    head_dim: 128
    rms_norm_eps: 1e-5
    rope_theta: 5e5
    has_qkv_biases: =use_bias
    has_output_bias: =use_bias
    has_mlp_biases: =use_bias
    interleaves_rope: true
  hunyuan_v1_dense:
    rms_norm_eps: 1e-5
    has_qkv_biases: =attention_bias
    norms_after_rope: true
    rope_alpha: =get(rope, "alpha") or 1 if get(rope, "rope_type", get(rope, "type")) == "dynamic" else 1
    # transformers ignores these keys, and SGLang does not.
    unsupported_if: [=use_qk_norm == False, =use_cla]
  seed_oss:
    num_attention_heads: 80
    num_key_value_heads: 8
    head_dim: 128
    attention_bias: true
    has_qkv_biases: =attention_bias
    has_output_bias: =attention_out_bias
    has_mlp_biases: =mlp_bias
  helium:
    hidden_size: 2560
    num_attention_heads: 20
    num_key_value_heads: 20
    head_dim: 128
    rms_norm_eps: 1e-8
    rope_theta: 1e5
    has_qkv_biases: =attention_bias
    has_mlp_biases: =mlp_bias
    interleaves_rope: true
  arcee:
    hidden_size: 2560
    hidden_act: relu2
    rms_norm_eps: 1e-5
    has_qkv_biases: =attention_bias
    has_mlp_biases: =mlp_bias
    has_gate: false
  cwm:
    hidden_size: 6144
    num_attention_heads: 48
    num_key_value_heads: 8
    head_dim: 128
    rms_norm_eps: 1e-5
    rope_theta: 1e6
    sliding_window: 8192
    has_mlp_biases: =mlp_bias
    has_window: true
    slides_by_default: =layer % 4
    # transformers then stretches RoPE in a way that the config does not show.
    unsupported_if: [=not rope]
  olmoe:
    hidden_size: 2048
    num_attention_heads: 16
    rms_norm_eps: 1e-5
    num_experts: 64
    num_experts_per_tok: 8
    has_qkv_biases: =attention_bias
    has_qk_norms: true
    norms_all_heads: true
    has_experts: true
    expert_size: =intermediate_size

config_keys:
  [num_hidden_layers, intermediate_size, attention_bias, mlp_bias, is_causal, vision_config, audio_config,
   rope_scaling, rope_parameters, partial_rotary_factor, no_rope_layers, use_sliding_window, layer_types,
   num_experts, num_local_experts, moe_intermediate_size, shared_expert_intermediate_size, norm_topk_prob,
   mlp_only_layers, decoder_sparse_step, shared_intermediate_size, use_bias, use_qk_norm, use_cla, attention_out_bias,
   embedding_multiplier, attention_multiplier, residual_multiplier, logits_scaling]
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
  # Whether those take all heads together.
  norms_all_heads: false
  norms_after_rope: false
  # attention_bias gives o_proj a bias too. Qwen models that were converted to Llama lack it, and work with zeros there.
  has_qkv_biases: false
  has_output_bias: false
  has_mlp_biases: false
  # Whether it ignores partial_rotary_factor.
  rotates_whole_head: true
  skips_rope_in_some_layers: false
  interleaves_rope: false
  rope_alpha: 1
  has_window: false
  reads_layer_types: true
  # Whether a layer has the window, where layer_types does not say.
  slides_by_default: true
  has_gate: true
  has_experts: false
  has_shared_expert: false
  expert_size: =moe_intermediate_size
  normalizes_routing: =norm_topk_prob
  has_granite_experts: false
  shared_mlp_size: 0
  embedding_factor: 1
  score_scale: null
  branch_factor: 1
  logit_factor: 1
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
  attention:
    flow:
      - use: qk_norms
        when: =has_qk_norms
        query_size: =query_size if norms_all_heads else head_size
        key_size: =key_size if norms_all_heads else head_size
      - use: rotary_attention
        rotates: =rotates
        share: =partial_rotary_factor or 1
        sections: =usual_sections and get(rope, "mrope_section", usual_sections)
        sections_alternate: =sections_alternate
        interleaved: =interleaves_rope
        score_scale: =score_scale
        causal: =not sees_ahead
        window: =sliding_window + int(sees_ahead) if slides and sliding_window else None

  attention_with_norms_after_rope:
    flow:
      - &rotate_first
        rope: q
        head_size: =head_size
        theta: =rope_theta
        alpha: =rope_alpha
        held_by: "{layer}self_attn"
        as: rotated_q
      - {rms_norm: "{layer}self_attn.query_layernorm", size: =head_size, epsilon: =rms_norm_eps, as: q}
      - {<<: *rotate_first, rope: k, as: rotated_k}
      - {rms_norm: "{layer}self_attn.key_layernorm", size: =head_size, epsilon: =rms_norm_eps, as: k}
      - {attention: [q, k, v], head_size: =head_size, causal: =not sees_ahead, held_by: "{layer}self_attn"}

  dense_mlp:
    flow:
      - if: =has_gate
        flow:
          - if_present: "{layer}mlp.gate_up_proj"
            flow: [{use: fused_gated_mlp, needs_bias: =has_mlp_biases}]
            else: [{use: gated_mlp, needs_bias: =has_mlp_biases}]
        else:
          - {use: mlp, up: "{layer}mlp.up_proj", down: "{layer}mlp.down_proj", needs_bias: =has_mlp_biases}

  granite_experts:
    flow:
      - use: granite_mixture
      - if: =shared_mlp_size
        flow:
          - use: fused_gated_mlp
            module: "{layer}shared_mlp"
            gate_up: "{layer}shared_mlp.input_linear"
            down: "{layer}shared_mlp.output_linear"
            size: =shared_mlp_size
            as: shared
          - {add: [branch, shared], as: branch}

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
  - {scale: =embedding_factor, when: =embedding_factor != 1, as: residual}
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
      - if: =norms_after_rope
        flow: [{use: attention_with_norms_after_rope}]
        else: [{use: attention}]
      - if: =has_output_bias
        flow: [{affine: "{layer}self_attn.o_proj", outputs: =hidden_size, needs_bias: true, as: branch}]
        else: [{affine: "{layer}self_attn.o_proj", outputs: =hidden_size, as: branch}]
      - {scale: =branch_factor, when: =branch_factor != 1, as: scaled_attention}
      - {add: [residual, scaled_attention], as: residual_after_attention}

      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: normed}
      - if: =is_sparse
        flow: [{use: mixture}]
        else:
          - if: =has_granite_experts
            flow: [{use: granite_experts}]
            else: [{use: dense_mlp}]
      - {scale: =branch_factor, when: =branch_factor != 1, as: scaled_mlp}
      - {add: [residual_after_attention, scaled_mlp], as: residual}
      - if: =layer < layers_with_features
        flow:
          - {features: residual, after_layer: =layer, as: residual_with_features}
          - {value: residual_with_features, as: residual}
  - {rms_norm: "{prefix}norm", epsilon: =rms_norm_eps, from: residual, as: normed}
  - use: decoder_heads
    predicts: =None if sees_ahead and has_language_head else "next_token"
  - {scale: =logit_factor, when: =logit_factor != 1 and (has_language_head or not architectures), as: scaled_logits}
