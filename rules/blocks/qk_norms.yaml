summary: An RMSNorm on each head of q and k, or on as many values as query_size and key_size say
options:
  module: "{layer}self_attn"
  head_size: =head_size
  query_size: $head_size
  key_size: $head_size
  epsilon: =rms_norm_eps
  gain_offset: 0
  when: true
flow:
  - if: $when
    flow:
      - {rms_norm: $module.q_norm, size: $query_size, epsilon: $epsilon, gain_offset: $gain_offset, from: q, as: q}
      - {rms_norm: $module.k_norm, size: $key_size, epsilon: $epsilon, gain_offset: $gain_offset, from: k, as: k}
