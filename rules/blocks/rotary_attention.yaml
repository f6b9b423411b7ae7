summary: Rotary embedding of q and k, and attention over them and v. The arguments are those of the two ops
options:
  module: "{layer}self_attn"
  head_size: =head_size
  rotates: true
  theta: =rope_theta
  parameters: null
  share: 1
  interleaved: false
  first: 0
  sections: null
  sections_alternate: false
  score_scale: null
  cap: null
  causal: true
  sees_whole_image: false
  window: null
  sinks: null
  as: null
flow:
  - &rotate
    rope: q
    when: $rotates
    head_size: $head_size
    theta: $theta
    parameters: $parameters
    share: $share
    interleaved: $interleaved
    first: $first
    sections: $sections
    sections_alternate: $sections_alternate
    held_by: $module
    from: q
    as: rotated_q
  - {<<: *rotate, rope: k, from: k, as: rotated_k}
  - attention: [rotated_q, rotated_k, v]
    head_size: $head_size
    score_scale: $score_scale
    cap: $cap
    causal: $causal
    sees_whole_image: $sees_whole_image
    window: $window
    sinks: $sinks
    held_by: $module
    as: $as
