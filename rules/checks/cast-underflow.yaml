id: cast-underflow
summary: Whole rows or groups of a weight become zero in the target dtype
evidence: stored
effect_of: [scale-unusable, scale-inverted, scale-convention, scale-range]
explanation: |
  A row is lost, which means that all of it becomes zero, when even its largest value rounds to zero. Healthy models have a few such rows, in dead
  neurons and in tokens that were never trained, so a few are a note. Rows that are already zero do not
  count, and neither do channels that the next BatchNorm shows to be dead.

  Where no whole row is lost, the same goes for groups of 128 values, which AWQ and GPTQ scale together.
thresholds:
  share:
    value: 0.5
    reason: With half of the rows lost, ordinary rows are among them, and not only negligible ones.
  dead-variance:
    value: 1e-5
    reason: BatchNorm's usual epsilon. A channel with less variance than this is never amplified.
how: "The largest lost value is {value}, and the smallest in {target} is {limit}. It is in ch{channel} of {tensor}."
outcomes:
  most:
    severity: warning
    message: &lost "{short} loses {count} of {rows} to underflow under {target}"
    effect: Those channels give only their bias. A quantizer that divides by their range gets 0/0.
    fix: "Serve it in {wider}."
  some:
    severity: note
    message: *lost
    fix: No change is needed to run it. If you quantize this module, load it in {wider}, so that no group's range is zero.
