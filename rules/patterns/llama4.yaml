id: llama4
summary: The text model of Llama 4
explanation: |
  The router's weight multiplies the input of an expert, and not its output. Every fourth layer has no rotary
  embedding, and scales its queries up with their position.

  The other layers attend within chunks of 8,192 tokens. Inputs are cut to one chunk, so that changes nothing in a run.
model_types: [llama4, llama4_text]
stock_code_only: true
exact: true
match: ["{prefix}layers.{n}.feed_forward.router", "{prefix}layers.{n}.feed_forward.gate_proj"]
# MLX stores the experts in a layout of its own.
unless: ["{prefix}layers.{n}.feed_forward.experts.gate_proj"]

config_keys:
  [num_hidden_layers, attention_bias, moe_layers, no_rope_layers, rope_scaling, rope_parameters, partial_rotary_factor,
   is_causal, vision_config]
defaults:
  hidden_size: 5120
  intermediate_size: 8192
  intermediate_size_mlp: 16384
  num_attention_heads: 40
  num_key_value_heads: 8
  head_dim: 128
  hidden_act: silu
  rms_norm_eps: 1e-5
  rope_theta: 5e5
  max_position_embeddings: 131072
  no_rope_layer_interval: 4
  use_qk_norm: true
  attention_chunk_size: 8192
  attn_temperature_tuning: true
  attn_scale: 0.1
  floor_scale: 8192
  num_local_experts: 16
  num_experts_per_tok: 1
  interleave_moe_layer_step: 1
settings:
  head_size: =head_dim or hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_size
  key_size: =(num_key_value_heads or num_attention_heads) * head_size
  rotates: =no_rope_layers[layer] if no_rope_layers else (layer + 1) % no_rope_layer_interval
  is_sparse: =layer in moe_layers if moe_layers != None else (layer + 1) % interleave_moe_layer_step == 0
unsupported_if:
  - =is_causal == False
  - =get(rope_scaling or rope_parameters, "partial_rotary_factor", partial_rotary_factor) not in (None, 1)
longest_input: =attention_chunk_size

blocks:
  rotated:
    requires: [value, as]
    flow:
      - rope: $value
        head_size: =head_size
        theta: =rope_theta
        interleaved: true
        held_by: "{layer}self_attn"
        as: $as
      - {rms_norm: null, size: =head_size, epsilon: =rms_norm_eps, when: =use_qk_norm, held_by: "{layer}self_attn",
         as: $value}

  mixture:
    flow:
      - {affine: "{layer}feed_forward.router", outputs: =num_local_experts, as: router_logits}
      - route: [normed, router_logits]
        top: =num_experts_per_tok
        scoring: sigmoid
        normalize: false
        weighs_inputs: true
        as: routed
      # Quantizers store the experts apart, and the usual way round.
      - if_present: ["{layer}feed_forward.experts.gate_up_proj", "{layer}feed_forward.experts.down_proj"]
        flow: [{use: experts, module: "{layer}feed_forward.experts", size: =intermediate_size, transposed: true}]
        else: [{use: experts, module: "{layer}feed_forward.experts", size: =intermediate_size}]
      - {use: gated_mlp, module: "{layer}feed_forward.shared_expert", product: shared_gate_times_up, as: shared}
      - {add: [branch, shared], held_by: "{layer}feed_forward", as: branch}

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - {features: residual, held_by: "{prefix}embed_tokens", when: =vision_config, as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: =num_hidden_layers
    flow:
      - {rms_norm: "{layer}input_layernorm", epsilon: =rms_norm_eps, from: residual, as: normed}
      - {use: qkv, needs_bias: =attention_bias}
      - if: =rotates
        flow:
          - {use: rotated, value: q, as: rotated_q}
          - {use: rotated, value: k, as: rotated_k}
        else:
          - temperature: =attn_scale
            period: =floor_scale
            longest: =max_position_embeddings
            when: =attn_temperature_tuning
            held_by: "{layer}self_attn"
            from: q
            as: q
      - {attention: [q, k, v], head_size: =head_size, held_by: "{layer}self_attn"}
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, needs_bias: =attention_bias, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {rms_norm: "{layer}post_attention_layernorm", epsilon: =rms_norm_eps, as: normed}
      - if: =is_sparse
        flow: [{use: mixture}]
        else: [{use: gated_mlp, module: "{layer}feed_forward", size: =intermediate_size_mlp}]
      - {add: [residual_after_attention, branch], as: residual}
  - {rms_norm: "{prefix}norm", epsilon: =rms_norm_eps, from: residual, as: normed}
  - use: decoder_heads
