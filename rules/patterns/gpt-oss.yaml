id: gpt-oss
summary: gpt-oss, with its experts stacked or stored apart
explanation: |
  Each attention head has a sink, which takes a share of the softmax and adds nothing, and every other layer sees
  only a window of tokens. The experts clamp both halves of their gated product, so that product is always small.
model_types: [gpt_oss]
stock_code_only: true
exact: true
match:
  - "{prefix}layers.{n}.mlp.experts.gate_up_proj"
  - "{prefix}layers.{n}.mlp.experts.{expert}.gate_up_proj"
  - "{prefix}layers.{n}.mlp.experts.{expert}.gate_proj"

config_keys:
  [num_hidden_layers, intermediate_size, num_local_experts, layer_types, rope_scaling, rope_parameters, swiglu_alpha,
   vision_config]
defaults:
  hidden_size: 2880
  num_attention_heads: 64
  num_key_value_heads: 8
  head_dim: 64
  attention_bias: true
  sliding_window: 128
  rms_norm_eps: 1.0e-5
  rope_theta: 150000
  usual_rope: {rope_type: yarn, factor: 32, truncate: false, original_max_position_embeddings: 4096}
  num_experts_per_tok: 4
  swiglu_limit: 7
settings:
  head_size: =head_dim or hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =(num_key_value_heads or num_attention_heads) * head_size
  slides: =layer_types[layer] == "sliding_attention" if layer_types else layer % 2 == 0
# quick_gelu is x * sigmoid(1.702 x).
unsupported_if: ["=swiglu_alpha not in (None, 1.702)"]

blocks:
  norm:
    summary: vLLM does not read the epsilon from the config
    requires: [module, from]
    flow: [{rms_norm: $module, epsilon: =rms_norm_eps, engine_epsilon: 1.0e-5, engines: [vllm], from: $from, as: normed}]
  expert_layer:
    summary: Stacked experts are stored as inputs by outputs, and separate ones as any linear layer
    requires: [name, outputs, from, as]
    flow:
      - if_present: ["{layer}mlp.experts.{expert}.$name"]
        flow: [{affine: "{layer}mlp.experts.{expert}.$name", outputs: $outputs, needs_bias: true, from: $from, as: $as}]
        else:
          - {affine: "{layer}mlp.experts.$name", transposed: true, outputs: $outputs, needs_bias: true, from: $from, as: $as}

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {use: norm, module: "{layer}input_layernorm", from: residual}
      - {use: qkv, needs_bias: =attention_bias}
      - use: rotary_attention
        parameters: =rope_scaling or rope_parameters or usual_rope
        window: =sliding_window if slides else None
        sinks: "{layer}self_attn.sinks"
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, needs_bias: =attention_bias, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {use: norm, module: "{layer}post_attention_layernorm", from: residual_after_attention}
      - {affine: "{layer}mlp.router", outputs: =num_local_experts, needs_bias: true, as: router_logits}
      - {route: [normed, router_logits], top: =num_experts_per_tok, as: routed}
      # Quark stores each expert as linear layers. llm-compressor also takes the gate's rows out from between the others.
      - if_present: ["{layer}mlp.experts.{expert}.gate_proj", "{layer}mlp.experts.{expert}.up_proj"]
        flow:
          - {use: expert_layer, name: gate_proj, outputs: =intermediate_size, from: routed, as: gate}
          - {use: expert_layer, name: up_proj, outputs: =intermediate_size, from: routed, as: up}
        else:
          - {use: expert_layer, name: gate_up_proj, outputs: =2 * intermediate_size, from: routed, as: gate_and_up}
          - {split: [gate, up], sizes: [1, 1]}
      - {activation: quick_gelu, high: =swiglu_limit, from: gate, as: gate}
      - {activation: linear, low: =-swiglu_limit, high: =swiglu_limit, plus: 1, from: up, as: clamped_up}
      - {multiply: [gate, clamped_up], as: expert_gate_times_up}
      - {use: expert_layer, name: down_proj, outputs: =hidden_size, from: expert_gate_times_up, as: expert_outputs}
      - {mix: [expert_outputs, routed], as: branch}
      - {add: [residual_after_attention, branch], as: residual}
  - {use: norm, module: "{prefix}norm", from: residual}
  - use: decoder_heads
