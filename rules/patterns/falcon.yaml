id: falcon
summary: Falcon 7B, 11B, 40B and 180B
explanation: |
  Attention and the MLP usually read the same residual stream, through one LayerNorm or through one each. The
  queries, the key and the value of each group of heads are stored side by side in one matrix.

  The Falcon-RW models, which use ALiBi, are neither proved nor run.
model_types: [falcon]
stock_code_only: true
exact: true
match: ["{prefix}h.{n}.self_attention.query_key_value", "{prefix}h.{n}.mlp.dense_h_to_4h"]

config_keys:
  [num_hidden_layers, num_kv_heads, ffn_hidden_size, new_decoder_architecture, num_ln_in_parallel_attn, bias, alibi,
   n_embed, rope_scaling, rope_parameters, partial_rotary_factor, is_causal]
defaults:
  hidden_size: 4544
  num_attention_heads: 71
  multi_query: true
  parallel_attn: true
  activation: gelu
  layer_norm_epsilon: 1e-5
  rope_theta: 1e4
settings:
  head_size: =hidden_size // num_attention_heads
  key_heads: =(num_kv_heads or num_attention_heads) if new_decoder_architecture or not multi_query else 1
  has_two_norms: =parallel_attn and new_decoder_architecture and num_ln_in_parallel_attn in (None, 2)
unsupported_if:
  - =alibi
  - =new_decoder_architecture and not parallel_attn
  - =n_embed not in (None, hidden_size)
  # vLLM ignores the key.
  - =activation != "gelu"
  - =is_causal == False
  - =get(rope_scaling or rope_parameters, "partial_rotary_factor", partial_rotary_factor) not in (None, 1)
longest_input: =get(rope_scaling or rope_parameters, "original_max_position_embeddings")

blocks:
  norm:
    requires: [module]
    options: {from: residual}
    flow: [{layer_norm: $module, needs_bias: true, epsilon: =layer_norm_epsilon, from: $from, as: normed}]

flow:
  - {embedding: "{prefix}word_embeddings", outputs: =hidden_size, as: residual}
  - each_layer: "{prefix}h.{n}"
    count: =num_hidden_layers
    flow:
      - if: =has_two_norms
        flow: [{use: norm, module: "{layer}ln_attn"}]
        else: [{use: norm, module: "{layer}input_layernorm"}]
      - affine: "{layer}self_attention.query_key_value"
        outputs: =hidden_size + 2 * key_heads * head_size
        needs_bias: =bias
      - split: [q, k, v]
        sizes: =[hidden_size // key_heads, head_size, head_size]
      - {use: rotary_attention, module: "{layer}self_attention"}
      - {affine: "{layer}self_attention.dense", outputs: =hidden_size, needs_bias: =bias, as: attended}
      - {add: [residual, attended], when: =not parallel_attn, from: residual, as: residual_after_attention}

      - if: =has_two_norms
        flow: [{use: norm, module: "{layer}ln_mlp"}]
      - if: =not parallel_attn
        flow: [{use: norm, module: "{layer}post_attention_layernorm", from: residual_after_attention}]
      - use: mlp
        up: "{layer}mlp.dense_h_to_4h"
        down: "{layer}mlp.dense_4h_to_h"
        size: =ffn_hidden_size or 4 * hidden_size
        activation: =activation
        needs_bias: =bias
      - {add: [branch, attended], when: =parallel_attn, as: both_branches}
      - {add: [residual_after_attention, both_branches], as: residual}
  - {use: norm, module: "{prefix}ln_f"}
  - {use: decoder_heads, embedding: "{prefix}word_embeddings"}
