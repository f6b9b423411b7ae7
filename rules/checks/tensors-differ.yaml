id: tensors-differ
summary: A tensor was lost, added or reshaped since the reference
evidence: stored
needs_reference: true
effect_of: [missing-weight, missing-layer, missing-expert, shape-mismatch, empty-tensor, index-mismatch]
explanation: |
  With --reference, tensors are paired by name, whatever prefix they have, whether projections are fused or split,
  and whether experts are stacked or separate. Scales, buffers and a head that is tied to the embedding may be on one
  side only. Any other tensor should be on both sides, with the same shape. An embedding or head may have another
  number of rows, and the rows that both sides have are then compared.
how: It is {ours} here and {theirs} in the reference.
effect: The model fails to load, or is not the model that the reference is.
fix: |
  Export it again.
  If the change is intended, ignore this rule for the module.
outcomes:
  lost:
    severity: error
    message: the reference has {what}, and this checkpoint does not
    how: No tensor here has that name, under any prefix, or as a part of a fused or stacked tensor.
    effect: A loader refuses the checkpoint, or fills the tensor with random values.
  lost-with-class:
    severity: warning
    message: the reference has {what}, and this checkpoint, which was saved as another class, does not
    how: The two configs name different classes in `architectures`, as when only the text model is exported.
    effect: The model loads, and cannot do what the reference did with that part.
  lost-draft:
    severity: note
    message: the reference's draft layer {short} was left out
    how: Quantizers drop the layers that transformers does not load.
    effect: Speculative decoding with the model's own draft layers will not work.
    fix: If you need them, copy those tensors from the reference, and add them to the ignore list.
  lost-in-mlx:
    severity: note
    message: the reference has {what}, which the conversion to MLX left out
    how: mlx-lm keeps only the text model of a multimodal one.
    effect: The model takes no images or audio.
    fix: If you need them, convert the model with mlx-vlm.
  added:
    severity: warning
    message: this checkpoint has {what}, and the reference does not
    how: No tensor of the reference has that name, so it was not compared with anything.
    effect: A loader ignores the tensor, or computes something that the reference does not.
  padded:
    severity: note
    message: "{short} has {ours} rows, and {theirs} in the reference"
    how: Only the rows that both sides have were compared.
    effect: Every token of the reference still has its row.
    fix: Nothing needs to be done if the vocabulary was resized on purpose.
  shortened:
    severity: warning
    message: "{short} has only {ours} of the reference's {theirs} rows"
    how: Only the rows that both sides have were compared. No tokenizer shows that the others are unused.
    effect: A token whose row was cut off cannot be read or generated.
  reshaped:
    severity: error
    message: "{short} has another shape than in the reference"
  transposed:
    severity: error
    message: "{short} is transposed"
