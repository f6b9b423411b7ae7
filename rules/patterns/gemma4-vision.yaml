id: gemma4-vision
summary: The vision tower of Gemma 4, with its pooler and its projection
explanation: |
  The pooler multiplies the last hidden state by the square root of its width, which is where the larger models
  overflow. With use_clipped_linears, what goes into and comes out of each linear layer is clamped, and no
  scale passes a clamp.
part: the vision tower
section: vision_config
model_types: [gemma4]
stock_code_only: true
exact: true
match: ["{prefix}patch_embedder.input_proj"]

config_keys: [rope_parameters]
defaults:
  {hidden_size: 768, intermediate_size: 3072, num_hidden_layers: 16, num_attention_heads: 12, num_key_value_heads: 12,
   head_dim: 64, hidden_activation: gelu_pytorch_tanh, rms_norm_eps: 1e-6, pooling_kernel_size: 3, patch_size: 16,
   use_clipped_linears: false, standardize: false}
unsupported_if:
  - not get(whole_config, "vision_config")
  - get(processor_config, "do_normalize")

blocks:
  linear:
    requires: [module, outputs, from, as]
    flow:
      - {clamp: $module.input_min, high: $module.input_max, held_by: $module, when: =use_clipped_linears, from: $from}
      - {affine: $module.linear, outputs: $outputs}
      - {clamp: $module.output_min, high: $module.output_max, held_by: $module, when: =use_clipped_linears, as: $as}
  rotated:
    requires: [value, norm]
    flow:
      - {rms_norm: $norm, size: =head_dim, epsilon: =rms_norm_eps, from: $value, as: $value}
      - grid_rope: $value
        head_size: =head_dim
        theta: =get(rope_parameters, "rope_theta", 100)
        layout: separate
        held_by: "{layer}self_attn"
        as: rotated_$value

flow:
  - image: =int(sqrt(get(processor_config, "max_soft_tokens", 280))) * pooling_kernel_size * patch_size
    patch: =patch_size
    multiple: =pooling_kernel_size
    colour_innermost: true
    range: [-1, 1]
    resize: fill
  - {affine: "{prefix}patch_embedder.input_proj", outputs: =hidden_size, as: patches}
  - {grid_positions: "{prefix}patch_embedder.position_embedding_table", resample: by_axis, as: positions}
  - {add: [patches, positions], held_by: "{prefix}patch_embedder", as: residual}
  - each_layer: "{prefix}encoder.layers.{n}"
    count: =num_hidden_layers
    flow:
      - {rms_norm: "{layer}input_layernorm", epsilon: =rms_norm_eps, from: residual, as: normed}
      - {use: linear, module: "{layer}self_attn.q_proj", outputs: =num_attention_heads * head_dim, from: normed, as: q}
      - {use: linear, module: "{layer}self_attn.k_proj", outputs: =num_key_value_heads * head_dim, from: normed, as: k}
      - {use: linear, module: "{layer}self_attn.v_proj", outputs: =num_key_value_heads * head_dim, from: normed, as: v}
      - {rms_norm: null, size: =head_dim, epsilon: =rms_norm_eps, held_by: "{layer}self_attn", as: v}
      - {use: rotated, value: q, norm: "{layer}self_attn.q_norm"}
      - {use: rotated, value: k, norm: "{layer}self_attn.k_norm"}
      - {attention: [rotated_q, rotated_k, v], head_size: =head_dim, score_scale: 1, causal: false, as: attended}
      - {use: linear, module: "{layer}self_attn.o_proj", outputs: =hidden_size, from: attended, as: branch}
      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}pre_feedforward_layernorm", epsilon: =rms_norm_eps, as: normed}
      - {use: linear, module: "{layer}mlp.gate_proj", outputs: =intermediate_size, from: normed, as: gate}
      - {use: linear, module: "{layer}mlp.up_proj", outputs: =intermediate_size, from: normed, as: up}
      - {activation: =hidden_activation, from: gate, as: gate}
      - {multiply: [gate, up], held_by: "{layer}mlp", as: gate_times_up}
      - {use: linear, module: "{layer}mlp.down_proj", outputs: =hidden_size, from: gate_times_up, as: branch}
      - {rms_norm: "{layer}post_feedforward_layernorm", epsilon: =rms_norm_eps, as: branch}
      - {add: [residual_after_attention, branch], as: residual}
  - {pool: =pooling_kernel_size, from: residual, held_by: "{prefix}pooler"}
  - {scale: sqrt_width, held_by: "{prefix}pooler", as: pooled}
  - {standardize: "{prefix}std_bias", times: "{prefix}std_scale", when: =standardize}
  - {rms_norm: null, epsilon: =rms_norm_eps, held_by: "{outer}embed_vision", as: projection_input}
  - {affine: "{outer}embed_vision.embedding_projection", as: image_features}
  - feed: image_features
