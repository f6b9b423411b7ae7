id: router-bias-precision
summary: A router's bias has too few digits to tell its experts apart
evidence: stored
explanation: |
  DeepSeek-V3 and its relatives choose experts by a score between 0 and 1, plus a bias for each expert. Training can
  move all the biases far from zero while they stay close to each other, which is why they are published in fp32.
  GLM-5.2 has 238 different ones between 6.82 and 7.06. bf16 leaves 8, and 98% of tokens then get other experts
  (sglang#37133). Some trainers save the bias in bf16 (Automodel#2553). Nothing overflows, and no dtype restores it.

  A bias that is the same for every expert has lost all of its differences, whatever its dtype. One of zeros is reported
  only if another layer has a trained one, since biases start at zero and some models never train them.

  For a bias that still has its digits, the target's format is tried. That is a warning if the engine casts the bias,
  or if the file is no model that an engine loads. vLLM and SGLang keep it in fp32, as transformers does in most families.
thresholds:
  step:
    value: 0.015
    reason: >-
      The distance between the format's values, at the median bias. In bf16 it is 0.016 from a bias of 2 on, and 0.031
      in GLM-5.2. Biases nearer to zero are not reported.
  steps:
    value: 8
    reason: The middle half of the biases must span this many steps. If GLM-5.2's are spread evenly, they span 4.
how: "{tensor} runs from {low} to {high}, where the values of {format} are {value} apart."
effect: Many tokens go to other experts than the trained ones. The output gets worse, with no error.
outcomes:
  stored:
    severity: warning
    message: "{tensor} was rounded to {format}, which left {count} distinct biases for {experts} experts"
    fix: Copy this tensor from the original model, or save it again, in fp32.
  collapsed:
    severity: warning
    message: "{tensor} has the same bias for all {experts} experts"
    how: Every value is {value}, so it no longer steers the choice of experts.
    fix: Copy this tensor from the original model, in fp32.
  cast:
    severity: warning
    message: &cast "in {format}, {tensor} would have {count} distinct biases for {experts} experts"
    fix: Keep this tensor in fp32, as vLLM and SGLang do.
  usually-kept:
    severity: note
    message: *cast
    effect: vLLM and SGLang keep it in fp32. A script that casts the whole model sends many tokens to other experts.
    fix: Keep this tensor in fp32 when you convert or fine-tune the model. Give --engine to check what yours does.
