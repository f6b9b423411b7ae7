summary: The attention of BART and Whisper, with biases, which gives the value branch
requires: [module, heads, from]
options: {keys_from: $from, causal: false, has_key_bias: true, scales_queries: false}
flow:
  - {affine: $module.q_proj, outputs: =d_model, needs_bias: true, from: $from, as: q}
  - {scale: =1 / sqrt(d_model // $heads), when: $scales_queries, as: q}
  - {affine: $module.k_proj, outputs: =d_model, needs_bias: $has_key_bias, from: $keys_from, as: k}
  - {affine: $module.v_proj, outputs: =d_model, needs_bias: true, from: $keys_from, as: v}
  - attention: [q, k, v]
    head_size: =d_model // $heads
    score_scale: =1 if $scales_queries else None
    causal: $causal
    held_by: $module
  - {affine: $module.out_proj, outputs: =d_model, needs_bias: true, as: branch}
