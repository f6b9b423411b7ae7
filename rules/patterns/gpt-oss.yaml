id: gpt-oss
summary: gpt-oss, with its stacked experts plain or in MXFP4 or NVFP4
explanation: |
  Each attention head has a sink, which takes a share of the softmax and adds nothing, and every other layer sees
  only a window of tokens. The experts clamp both halves of their gated product, so that product is always small.
model_types: [gpt_oss]
stock_code_only: true
exact: true
# Some tools rewrite the experts as separate layers, under names of their own. The pattern leaves those alone.
match: ["{prefix}layers.{n}.mlp.experts.gate_up_proj"]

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
  head_dim: =head_dim or hidden_size // num_attention_heads
  query_size: =num_attention_heads * head_dim
  key_size: =(num_key_value_heads or num_attention_heads) * head_dim
  slides: =layer_types[layer] == "sliding_attention" if layer_types else layer % 2 == 0
# quick_gelu is x * sigmoid(1.702 x).
unsupported_if: ["=swiglu_alpha not in (None, 1.702)"]

flow:
  - {embedding: "{prefix}embed_tokens", outputs: =hidden_size, replaced_if: [vision_config], as: residual}
  - each_layer: "{prefix}layers.{n}"
    count: [num_hidden_layers]
    flow:
      - &norm
        rms_norm: "{layer}input_layernorm"
        epsilon: =rms_norm_eps
        # vLLM does not read it from the config.
        engine_epsilon: 1.0e-5
        engines: [vllm]
        from: residual
        as: normed
      - {affine: "{layer}self_attn.q_proj", outputs: =query_size, needs_bias: =attention_bias, from: normed, as: q}
      - {affine: "{layer}self_attn.k_proj", outputs: =key_size, needs_bias: =attention_bias, from: normed, as: k}
      - {affine: "{layer}self_attn.v_proj", outputs: =key_size, needs_bias: =attention_bias, from: normed, as: v}
      - &rotate
        rope: q
        head_size: =head_dim
        parameters: =rope_scaling or rope_parameters or usual_rope
        theta: =rope_theta
        held_by: "{layer}self_attn"
        as: rotated_q
      - {<<: *rotate, rope: k, as: rotated_k}
      - attention: [rotated_q, rotated_k, v]
        head_size: =head_dim
        window: =sliding_window if slides else None
        sinks: "{layer}self_attn.sinks"
        held_by: "{layer}self_attn"
      - {affine: "{layer}self_attn.o_proj", outputs: =hidden_size, needs_bias: =attention_bias, as: branch}
      - {add: [residual, branch], as: residual_after_attention}

      - {<<: *norm, rms_norm: "{layer}post_attention_layernorm", from: residual_after_attention}
      - {affine: "{layer}mlp.router", outputs: =num_local_experts, needs_bias: true, as: router_logits}
      - {route: [normed, router_logits], top: =num_experts_per_tok, as: routed}
      - {affine: "{layer}mlp.experts.gate_up_proj", transposed: true, outputs: =2 * intermediate_size, needs_bias: true}
      - {split: [gate, up], sizes: [1, 1]}
      - {activation: quick_gelu, high: =swiglu_limit, from: gate, as: gate}
      - {activation: linear, low: =-swiglu_limit, high: =swiglu_limit, plus: 1, from: up, as: clamped_up}
      - {multiply: [gate, clamped_up], as: expert_gate_times_up}
      - affine: "{layer}mlp.experts.down_proj"
        transposed: true
        outputs: =hidden_size
        needs_bias: true
        as: expert_outputs
      - {mix: [expert_outputs, routed], as: branch}
      - {add: [residual_after_attention, branch], as: residual}
  - {<<: *norm, rms_norm: "{prefix}norm"}
  - {affine: "{outer}lm_head", tied_to: "{prefix}embed_tokens", optional: true, final: true, predicts: next_token}
  - {affine: "{outer}score", from: normed, optional: true, final: true}
