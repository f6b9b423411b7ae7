id: gemma4
summary: The Gemma 4 and Gemma 4 Unified text models, dense and MoE
explanation: |
  The block is Gemma 3's, with three changes that matter to bounds: norms multiply by weight and not by
  1 + weight, V is normalized in each head, and each layer ends by multiplying the residual stream by its
  layer_scalar. Some models also give each layer an input of its own, from a second embedding table.
stock_code_only: true
exact: true
# The vision tower has the same norms, but keeps its projections one level deeper.
match: ["{prefix}layers.{n}.self_attn.q_proj", "{prefix}layers.{n}.mlp.gate_proj", "{prefix}layers.{n}.mlp.up_proj"]

families:
  gemma4: {}
  gemma4_text: {}
  gemma4_unified: &unified {sliding_window: 1024, input_size: 0, has_experts: false}
  gemma4_unified_text: *unified

config_keys:
  [pad_token_id, intermediate_size, use_double_wide_mlp, layer_types, per_layer_config, attention_k_eq_v, num_global_key_value_heads,
   enable_moe_block, num_experts, top_k_experts, moe_intermediate_size, final_logit_softcapping, is_causal,
   use_bidirectional_attention, vision_config, audio_config]
defaults:
  hidden_size: 2304
  num_hidden_layers: 30
  num_attention_heads: 8
  num_key_value_heads: 4
  head_dim: 256
  global_head_dim: 512
  hidden_activation: gelu_pytorch_tanh
  rms_norm_eps: 1e-6
  sliding_window: 512
  hidden_size_per_layer_input: 256
  num_kv_shared_layers: 0
  rope_parameters:
    sliding_attention: {rope_type: default, rope_theta: 10000.0}
    full_attention: {rope_type: proportional, partial_rotary_factor: 0.25, rope_theta: 1000000.0}
settings:
  # The size of the input that each layer has of its own.
  input_size: =hidden_size_per_layer_input
  has_experts: =enable_moe_block
  slides: >-
    =layer != num_hidden_layers - 1
    and (layer_types[layer] == "sliding_attention" if layer_types else (layer + 1) % 6 != 0)
  sees_ahead: =use_bidirectional_attention == "all"
  # Newer configs list the layers that differ, by their numbers padded with zeros. Older ones have the `global` keys.
  overrides: >-
    =get(per_layer_config, str(layer)) or get(per_layer_config, "0" + str(layer))
    or get(per_layer_config, "00" + str(layer))
  uses_global_keys: =per_layer_config == None and not slides
  head_size: =global_head_dim if uses_global_keys else get(overrides, "head_dim") or head_dim
  key_heads: >-
    =(uses_global_keys and attention_k_eq_v and num_global_key_value_heads)
    or get(overrides, "num_key_value_heads") or num_key_value_heads
  reuses_keys: =num_kv_shared_layers and layer >= num_hidden_layers - num_kv_shared_layers
  mlp_size: =intermediate_size * (2 if use_double_wide_mlp and reuses_keys else 1)
  has_language_head: ="CausalLM" in str(architectures) or "Generation" in str(architectures)
unsupported_if:
  - is_causal == False and not sees_ahead
  # A draft model, which takes all of its keys and values from the model that it drafts for.
  - num_kv_shared_layers and num_kv_shared_layers >= num_hidden_layers

blocks:
  norm:
    requires: [module]
    options: {size: null, optional: false, from: null, as: normed}
    flow: [{rms_norm: $module, size: $size, epsilon: =rms_norm_eps, optional: $optional, from: $from, as: $as}]

  attention:
    summary: A layer that reuses keys and values finds them under the names that the last layer of its type gave them
    requires: [layer_type, window]
    flow:
      - {affine: "{layer}self_attn.q_proj", outputs: =num_attention_heads * head_size}
      - {use: norm, module: "{layer}self_attn.q_norm", size: =head_size, as: q}
      - &rotate
        rope: q
        head_size: =head_size
        parameters: =rope_parameters[$layer_type]
        held_by: "{layer}self_attn"
        as: rotated_q
      - if: =not reuses_keys
        flow:
          - {affine: "{layer}self_attn.k_proj", outputs: =key_heads * head_size, from: normed, as: k}
          - if: =attention_k_eq_v and not slides
            flow: [{value: k}]
            else: [{affine: "{layer}self_attn.v_proj", outputs: =key_heads * head_size, from: normed}]
          - {rms_norm: null, size: =head_size, epsilon: =rms_norm_eps, held_by: "{layer}self_attn", as: v}
          - {use: norm, module: "{layer}self_attn.k_norm", size: =head_size, from: k, as: k}
          - {<<: *rotate, rope: k, as: rotated_k}
          - {value: rotated_k, as: k_of_$layer_type}
          - {value: v, as: v_of_$layer_type}
        else:
          # Some releases store these all the same.
          - {affine: "{layer}self_attn.k_proj", optional: true, from: normed}
          - {use: norm, module: "{layer}self_attn.k_norm", size: =head_size, optional: true, as: k}
          - {affine: "{layer}self_attn.v_proj", optional: true, from: normed}
      - attention: [rotated_q, k_of_$layer_type, v_of_$layer_type]
        head_size: =head_size
        score_scale: 1
        causal: =not sees_ahead
        sees_whole_image: =use_bidirectional_attention == "vision" and slides
        window: $window
        held_by: "{layer}self_attn"
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size}

  mixture:
    summary: Experts beside the dense MLP, whose output is the value before this block
    flow:
      - {use: norm, module: "{layer}post_feedforward_layernorm_1", as: dense}
      - {use: norm, module: "{layer}router.scale", from: residual_after_attention}
      - {scale: inverse_sqrt_width, held_by: "{layer}router", as: router_input}
      - {affine: "{layer}router.proj", outputs: =num_experts, as: router_logits}
      - {use: norm, module: "{layer}pre_feedforward_layernorm_2", from: residual_after_attention}
      - {route: [normed, router_logits], top: =top_k_experts, times: "{layer}router.per_expert_scale", as: routed}
      - {use: experts, module: "{layer}experts", activation: =hidden_activation, as: sum_of_experts}
      - {use: norm, module: "{layer}post_feedforward_layernorm_2", as: sparse}
      - {add: [dense, sparse], as: dense_plus_experts}

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config, audio_config]}
  - {scale: sqrt_width, as: residual}
  - {features: residual, placeholder: =pad_token_id or 0, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - if: =input_size
    flow:
      - {affine: "{prefix}per_layer_model_projection", outputs: =num_hidden_layers * input_size}
      - {scale: =1 / sqrt(hidden_size), as: scaled_projection}
      - {use: norm, module: "{prefix}per_layer_projection_norm", size: =input_size, as: projected}
      - {embedding: "{prefix}embed_tokens_per_layer", outputs: =num_hidden_layers * input_size}
      - {scale: =sqrt(input_size), as: per_layer_embeddings}
      - {add: [projected, per_layer_embeddings], as: sum_of_per_layer_inputs}
      - {scale: =sqrt(0.5), as: per_layer_inputs}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {use: norm, module: "{layer}input_layernorm", from: residual}
      - if: =slides
        flow:
          - use: attention
            layer_type: sliding_attention
            window: =sliding_window // 2 + 2 if sees_ahead else sliding_window
        else:
          - {use: attention, layer_type: full_attention, window: null}
      - {use: norm, module: "{layer}post_attention_layernorm", as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {use: norm, module: "{layer}pre_feedforward_layernorm"}
      - {use: gated_mlp, size: =mlp_size, activation: =hidden_activation}
      - if: =has_experts
        flow:
          - use: mixture
      - {use: norm, module: "{layer}post_feedforward_layernorm", as: branch}
      - {add: [residual_after_attention, branch], as: residual}

      - if: =input_size
        flow:
          - split: [earlier_inputs, per_layer_input, later_inputs]
            sizes: =[layer * input_size, input_size, (num_hidden_layers - layer - 1) * input_size]
            from: per_layer_inputs
          - {affine: "{layer}per_layer_input_gate", outputs: =input_size, from: residual}
          - {activation: =hidden_activation, as: gate}
          - {multiply: [gate, per_layer_input], as: per_layer_gate_times_input}
          - {affine: "{layer}per_layer_projection", outputs: =hidden_size}
          - {use: norm, module: "{layer}post_per_layer_input_norm", as: branch}
          - {add: [residual, branch], as: with_per_layer_input}
      - {scale: "{layer}layer_scalar", is_scalar: true, as: residual}
  - {use: norm, module: "{prefix}norm", from: residual}
  - affine: "{outer}lm_head"
    tied_to: "{prefix}embed_tokens"
    optional: true
    final: true
    # A model that sees ahead has nothing to predict.
    predicts: =None if sees_ahead and has_language_head else "next_token"
  - {activation: linear, cap: =final_logit_softcapping, when: =final_logit_softcapping}
