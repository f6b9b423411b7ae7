id: wrong-reference
summary: The reference is not the model that this checkpoint was made from
evidence: stored
needs_reference: true
explanation: |
  If most weights differ from the reference's, that is said once, and they are not reported one by one.
  A model that was rotated before it was quantized is recognised, and is not reported.
effect: The comparison says nothing about the quality of the export.
fix: Give --reference the model that was quantized, at the same revision.
outcomes:
  other-shapes:
    severity: error
    message: &another "{reference} is another model, and not the source of this one"
    how: Only {matched} of this checkpoint's {total} weights have a tensor of the same name and shape there.
  other-values:
    severity: error
    message: *another
    how: The names and shapes agree, but most weights are unrelated to the reference's.
  other-names:
    severity: warning
    message: "{reference} has tensors of the same shapes under other names, so the weights were not compared"
    how: Only {matched} of this checkpoint's {total} weights have a tensor of the same name there.
    fix: Save the reference with the library and version that wrote this checkpoint, and compare with that.
  itself:
    severity: note
    message: the reference is this checkpoint itself
    how: Both are read from the same files.
  reversed:
    severity: note
    message: the reference is quantized and this checkpoint is not, so the two may have changed places
    how: Only {reference} has quantized weights.
    effect: The weights were compared, but the scales and the config of the quantized checkpoint were not checked.
    fix: Give the quantized checkpoint as the source, and the model that it was made from as --reference.
  retrained:
    severity: warning
    message: "{reference} looks like another version of this model, because one of the two was trained further"
    how: Most tensors that are not quantized differ from the reference's, though they are related to them.
    fix: |
      Give --reference the model that was quantized.
      If this comes from quantization-aware training, ignore this rule.
