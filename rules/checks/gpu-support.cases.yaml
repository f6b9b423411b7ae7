- name: NVFP4 on an H100
  base: quantized/ct-nvfp4
  options: {gpu: h100}
  fires: {severity: note, outcome: weight-only}
- name: NVFP4 on a V100
  base: quantized/ct-nvfp4
  options: {gpu: v100}
  fires: {severity: warning}
- name: ModelOpt FP8 on an A100, in vLLM 0.19
  base: quantized/modelopt-fp8
  options: {gpu: a100, engine: vllm@0.19.0}
  fires: {severity: warning}
- name: the same in vLLM 0.35
  base: quantized/modelopt-fp8
  options: {gpu: a100, engine: vllm@0.35.0}
  fires: {severity: note}
- name: bf16 asked of a T4
  base: quantized/llama-bf16
  options: {gpu: t4, target: bf16}
  fires: {severity: warning}
- name: NVFP4 on a B200
  base: quantized/ct-nvfp4
  options: {gpu: b200}
  verdict: unproven
- name: ModelOpt FP8 on an A100, in vLLM 0.22
  base: quantized/modelopt-fp8
  options: {gpu: a100, engine: vllm@0.22.0}
  fires: {severity: warning, outcome: too-old}
- name: ModelOpt FP8 on an A100, in SGLang
  base: quantized/modelopt-fp8
  options: {gpu: a100, engine: sglang}
  fires: {severity: warning, outcome: too-old}
- name: W4A16 on a V100
  base: quantized/ct-w4a16
  options: {gpu: v100}
  fires: {severity: warning, outcome: too-old}
- name: W4A16 on a V100, in an engine whose minimum is not known
  base: quantized/ct-w4a16
  options: {gpu: v100, engine: transformers, target: fp16}
  fires: {severity: note, outcome: too-old-elsewhere}
- name: W4A16 on a T4, in SGLang
  base: quantized/ct-w4a16
  options: {gpu: t4, engine: sglang}
  fires: {severity: warning, outcome: too-old}
- name: SGLang on a V100
  base: quantized/llama-bf16
  options: {gpu: v100, engine: sglang}
  fires: {severity: warning, outcome: engine-too-new}
- name: vLLM 0.21 on a V100
  base: quantized/llama-bf16
  options: {gpu: v100, engine: vllm@0.21.0}
  fires: {severity: warning, outcome: engine-too-new}
- name: vLLM 0.19 on a V100
  base: quantized/llama-bf16
  options: {gpu: v100, engine: vllm@0.19.0, target: fp32}
  verdict: unproven
- name: FP8 on an MI300X
  base: quantized/modelopt-fp8
  options: {gpu: mi300x}
  fires: {severity: note, outcome: fnuz}
- name: FP8 on an MI355X
  base: quantized/modelopt-fp8
  options: {gpu: mi355x}
  verdict: unproven
