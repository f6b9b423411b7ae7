id: calibration-error
summary: Real activations do not fit the range of their input or KV-cache scale (needs --probe)
evidence: reproduced
explanation: |
  Each measured activation is compared with the amax that its scale implies. What counts is the relative
  L2 error from clipping and from rounding to zero, not the share of values: a few clipped outliers can
  carry most of the signal. With --kv-cache-dtype fp8 and no stored scales, K and V must fit E4M3 as they are.
thresholds:
  relative-error:
    value: 0.2
    reason: On new text, SmolLM2's healthy modules stay under 0.06 and starved ones pass 0.45.
how: "{tensor} is {stored}, which implies an amax of {implied}. The measured amax is {amax}."
effect: Quality drops, with no NaN to show for it.
fix: Calibrate again, on more varied data that includes the chat template.
outcomes:
  clips:
    severity: warning
    message: "{short} {role} is too narrow: clipping puts its {what} {error} off"
  vanishes:
    severity: warning
    message: "{short} {role} is too wide: rounding to zero puts its {what} {error} off"
  bare:
    severity: warning
    message: "{short} has no KV scales, and an FP8 cache puts its {what} {error} off"
    how: The measured amax is {amax}, and bare E4M3 reaches {implied}.
    fix: Calibrate KV-cache scales, or serve with --kv-cache-dtype auto.
