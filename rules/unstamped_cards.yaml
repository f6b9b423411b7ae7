# Phrases that version 0.1.0 wrote in a card's table and notes, besides the messages of findings. Its cards do not
# record which lines are ours, so `card` and `fix` keep any text that is not made of these. `{}` is a name or a figure.

cells:
  # Verdicts and headroom
  - pass
  - unproven
  - warn
  - fail
  - not tried
  - with fused attention, none with eager

  # Reasons
  - and {} more
  - eager attention would overflow, with scores of {}
  - no fault found, but some parts were not checked (see below)
  - the stored values fit, but the values computed from them were not all proved or measured to fit
  - already quantized as {}, and no fault was found in its scales
  - nothing overflows on the inputs that were tried
  - nothing overflows with fused attention on the inputs that were tried
  - proved for every input
  - every stored value fits
  - this is an adapter, and it was not merged into its base model
  - there is no linear layer in 16 or 32 bits to quantize
  - the weights are already quantized as {}, and only their own scales were checked

  # Messages that the rules now word differently
  - the index lists a {} tensor that no shard holds
  - the index puts a {} tensor in the wrong shard
  - the index does not list a {} tensor
  - a {} tensor is in two shards

  # How it was checked
  - "-"
  - read every stored value
  - read {} of {} tensors
  - checked the quantization scales
  - simulated the quantization
  - proved that {} intermediate value{} cannot overflow
  - ran {} sample input{}
  - ran {} short input{}

  # Only in the first cards
  - stored values fit; activations are neither proved nor measured
  - already quantized as {}; the scale audit found no fault
  - already quantized as {}, and so not tried in this format; only its own scales were audited
  - every stored value
  - scale audit
  - simulated scaling
  - bounds ({} site{} proved)
  - probe on {} input{}

notes:
  # Assumptions
  - "Not tried: this is an adapter, and it was not merged into its base model"
  - "Not tried: there is no linear layer in 16 or 32 bits to quantize"
  - "Not tried: the weights are already quantized as {}, and only their own scales were checked"
  - Activations were not bounded, because {} has the range of float32. Accuracy was not checked
  - Only the range of weights and scales was checked, and not the model's accuracy
  - "Only linear layers are quantized. Left as stored: {}"
  - Whether the model still predicts text was not tested, so an export that gives gibberish could pass
  - "These modules run in fp32, as --keep-fp32 says: {}"
  - The adapter was checked as it is stored, and not as merged into its base model
  - The adapter is added to the base's dequantized weights, and the sum is not quantized again
  - The runtime uses fp32 to accumulate matmuls
  - for attention scores and softmax
  - and to add up the squares in a norm
  - and inside norms, where it adds the epsilon
  - Attention scores are in fp16 wherever the model's eager code has them so, as --attention eager says
  - Norms square their input and add their epsilon in fp16, as --norms fp16 says
  - Inputs that were not tried can give larger values
  - An epsilon is zero in fp16 in {}. No input that was tried relied on it, but one that does would give NaN or Inf
  - Attention scores reach {} in {} layer{}, so eager attention would overflow. Use SDPA or FlashAttention

  # Remarks
  - Quantizing would change the median matrix by {}, and the worst, {}, by {}
  - Checked {}.safetensors{}
  - "Left out as other copies of the model: {}"
  - "Merged into {}: the adapter changes {} weight{}"
  - and replaces {}
  - The adapter's config gives {} as its base
  - "To check the merged model, run: dtype-lint check {} --base {} --target {}"
  - "The probe used token ids in place of text, so its evidence is weaker: the checkpoint has no tokenizer"
  - The {} pattern was compared with transformers on {} modules, and they agree
  - The probe ran only the first {} tokens of
  - prompt {} of {}
  - your --prompt number {}
  - "The file is clean: no stored value or scale is at fault. If the output is garbage, see the advisories"

  # The comparison with a reference
  - "Against the reference: {} weight{} compared, {} identical"
  - The median error of the quantized ones is {}
  - The largest error is {}, in {}
  - Factors that cancel each other were allowed for in {} weight{}
  - The residual stream was multiplied by {}
  - The model was rotated, so its other weights cannot be matched
  - "Outputs against the reference: KL divergence {}, and {} of top tokens agree"
  - "Outputs against the reference: the final outputs differ by {}"
  - on {} tokens of
  - on {} outputs of
  - the start of
  - random token ids
  - the built-in paragraph
  - the built-in chat
  - run in numpy
  - run in transformers
  - the residual streams part at {}
