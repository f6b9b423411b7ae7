id: attention-score-overflow
summary: Attention scores pass the fp16 limit, which matters only to eager attention
evidence: reproduced
effect_of: [attention-score-overflow]
explanation: |
  Fused attention kernels, such as SDPA and FlashAttention, hold the scores in fp32, where they cannot overflow.
  Eager attention holds the product of Q and K in the model's dtype, in most models before it is scaled.
  This is a note by default. With --attention eager the probe runs the model's own eager code: an overflow is
  then an error, and too little headroom, by the threshold of low-headroom, is a warning.
how: "They were measured on {cause}."
fix: |
  Use SDPA or FlashAttention.
  Or serve it in {wider}.
outcomes:
  eager:
    severity: note
    message: "{short} has attention scores of {value}, which overflow with eager attention"
    fix: |
      Use SDPA or FlashAttention.
      If your runtime has only eager attention, check it with --attention eager.
  overflow:
    severity: error
    message: "{short} has attention scores of {value} under {target}, {times} the limit of {limit}"
    effect: Expect NaN. The scores become Inf, and the softmax makes that NaN.
  close:
    severity: warning
    message: "{short} has attention scores of {value} under {target}, with only {headroom} headroom"
    effect: Rare or longer inputs give NaN while most work.
