id: scale-inverted
summary: A scale looks like the reciprocal of the right one
evidence: implied
effect_of: [scale-unusable, scale-convention]
explanation: |
  A scale implies an amax, the largest value that it is meant for: the multiplier times 2688 in NVFP4, or times 448 in FP8. Healthy multipliers
  are nearly all below 1, so an inverted one implies an amax in the hundreds of thousands or more. A small
  scale with a large reciprocal, such as 0.00025141, is normal and is no finding.

  Single layers do have activations past 2688, so input scales are judged by the model's median first.
  An input or KV scale that the run reached is no finding if it fits the values there, or if its reciprocal does not.
thresholds:
  weight-amax:
    value: 100
    reason: Trained weights stay below this, so a scale that implies ten times more, and whose inverse does not, is inverted.
  typical-weight-amax:
    value: 10
    reason: In no trained model do most matrices have a weight this large in every block. In SmolLM2 none has one at all.
  ordinary-amax:
    value: 500
    reason: A model's median activation amax is far below this; SmolLM2's is 5.7.
  harmful:
    value: 37
    reason: A multiplier of 37 is an NVFP4 amax of 1e5, where the error on unit activations starts to grow.
  fatal:
    value: 372
    reason: An NVFP4 amax of 1e6. Every block whose values are under 2 becomes zero.
how: "{tensor} is {value}, so it is meant for values up to {amax}. Its reciprocal would be for values up to {inverse}."
effect: Activations round to zero, so the module outputs nothing.
fix: |
  Export again without converting the scales by hand.
  If the scale is inverted, store {reciprocal} in its place.
outcomes:
  weight:
    severity: error
    message: &inverted "{short} has an inverted {role} ({value})"
    effect: Expect Inf in fp16, and garbage in bf16. The weights are orders of magnitude too large.
    fix: Export again without converting the scales by hand.
  model:
    severity: error
    message: *inverted
    how: &model "{tensor} is meant for values up to {amax}, and its reciprocal for {inverse}. The median in this model is {typical}."
  model-mild:
    severity: warning
    message: &suspect "{short} may have an inverted {role} ({value})"
    how: *model
    effect: &coarse Small activations lose their precision or round to zero.
  input:
    severity: error
    message: *inverted
  input-mild:
    severity: warning
    message: *suspect
    effect: *coarse
  outlier:
    severity: note
    message: "{short} {role} is meant for unusually large values (up to {amax})"
    how: "{tensor} is {value}. The median scale in this model is for values up to {typical}."
    effect: ""
    fix: Calibrate again if you doubt it. No input reached it here, and some healthy layers do have values this large.
