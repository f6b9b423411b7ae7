id: calibration-error
summary: Real activations do not fit the range of their input or KV-cache scale (needs --probe)
evidence: reproduced
effect_of: [scale-unusable, scale-inverted, scale-convention, scale-clips, garbled-output]
explanation: |
  Each measured activation is compared with the largest value that its scale is meant for. What counts is the relative
  L2 error from clipping and from rounding to zero, not the share of values: a few clipped outliers can
  carry most of the signal. With --kv-cache-dtype fp8 and no stored scales, K and V must fit E4M3 as they are.
thresholds:
  relative-error:
    value: 0.2
    reason: On new text, SmolLM2's healthy modules stay under 0.06 and badly calibrated ones pass 0.45.
how: >-
  Real values reach {amax}, and the scale is meant for values up to {implied}. {tensor} is {stored}. The change is the
  relative L2 error.
effect: Quality drops, and no NaN or error reveals it.
fix: Calibrate again, on more varied data that includes the chat template.
outcomes:
  clips:
    severity: warning
    message: "{short} {role} covers too small a range: clipping changes its {what} values by {error}"
  vanishes:
    severity: warning
    message: "{short} {role} covers too large a range: rounding to zero changes its {what} values by {error}"
  bare:
    severity: warning
    message: "{short} has no KV scales, and an FP8 cache changes its {what} values by {error}"
    how: Real values reach {amax}, and FP8 with no scale holds up to {implied}.
    fix: |
      Calibrate KV-cache scales.
      Or serve with --kv-cache-dtype bfloat16 (float16 for a model in fp16).
