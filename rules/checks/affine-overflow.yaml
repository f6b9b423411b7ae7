id: affine-overflow
summary: A linear layer's output can pass the fp16 limit
evidence: reproduced
effect_of: [non-finite-value, cast-overflow, scale-unusable, scale-inverted, scale-convention, scale-range,
  affine-overflow]
explanation: |
  Weights that each fit can still sum past the limit. After a norm, the largest possible output of a
  channel is known exactly: sqrt(n) times the length of its row times the gain, plus the bias.

  Where the flow starts at pixels, real images are run through the weights, and an overflow is an error.
  Deeper in a model no input is known that gets there, so it is a warning, and --deep shows what real
  inputs do. Accumulating in fp32 does not help: it is the stored output that overflows.
thresholds:
  slack:
    value: 0.01
    reason: A bound must stay this far under the limit to count as a proof, which covers about 20 roundings in fp16.
effect: Expect NaN or wrong output. That channel becomes Inf, and the next norm spreads it as NaN.
fix: "Serve it in {wider}."
outcomes:
  ordinary:
    severity: error
    message: &exceeds "{short}{ch} exceeds {limit} under {target} ({value}, {times} the limit)"
    how: "It happens on {image}. {channels} can overflow on ordinary images{others}."
  constructed:
    severity: error
    message: *exceeds
    how: >-
      It happens on a valid 8-bit image built for this channel. {channels} can overflow that way, and none did on the
      ordinary images that were tried.
  reachable:
    severity: warning
    evidence: reachable
    message: "{short}{ch} can exceed {limit} under {target} ({value}, {times} the limit)"
    how: >-
      The weights allow this value, but no prompt or image is known to produce it. Some input to the norm before it
      does, and {channels} can pass the limit that way. --deep measures real inputs.
    effect: Such an input would give NaN or wrong output.
