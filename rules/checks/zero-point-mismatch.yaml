id: zero-point-mismatch
summary: The zero points of symmetric GPTQ weights are not the ones that the config implies
evidence: stored
explanation: |
  Symmetric GPTQ has one zero point, the middle code, which is 8 at 4 bits. The format `gptq` stores that minus one,
  and `gptq_v2` stores it as it is. Some quantizers, and some official releases, declare one format and write the
  other (vllm#38966). Most kernels never read the stored value, so those weights are checked with the middle code.
how: The values in {tensor} {detail}.
outcomes:
  shifted:
    severity: warning
    message: &shifted The stored zero points of {weights} do not match the config's GPTQ format
    effect: >-
      A kernel that reads them shifts every weight and gives garbage. The plain GPTQ kernel of older vLLM does. Marlin
      kernels ignore them, as does vLLM from 0.22.
    fix: &format "Set checkpoint_format to the format that was written: at 4 bits, gptq_v2 stores 8 and gptq stores 7."
  ignored:
    severity: note
    message: *shifted
    effect: This engine does not read them. An engine that does would shift every weight and give garbage.
    fix: *format
  asymmetric:
    severity: warning
    message: "The config says sym: true, but the zero points of {weights} vary"
    effect: vLLM and SGLang use the middle code in their place, and so compute with the wrong weights.
    fix: |
      Set sym to false. The config was probably written by another tool than the weights.
      Or quantize again.
