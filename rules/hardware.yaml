# GPUs, the quantized formats that they run, and how engines choose a dtype.

# Left out when a GPU's name is matched. Whatever follows a known name (Ti, 80GB, SXM) is ignored too.
filler_words: [nvidia, geforce, tesla, rtx, gtx, amd, instinct, radeon]

# `dtypes` starts with the one that engines fall back to. `native` are the formats with hardware matmuls.
architectures:
  sm37: {capability: 3.7, dtypes: [fp32], names: [K80]}
  sm52: {capability: 5.2, dtypes: [fp32], names: [M40, M60, GTX 970, GTX 980]}
  sm60: {capability: 6.0, dtypes: &no_bf16 [fp16, fp32], names: [P100]}
  sm61: {capability: 6.1, dtypes: *no_bf16, names: [P4, P40, GTX 1050, GTX 1060, GTX 1070, GTX 1080, TITAN X, TITAN XP]}
  sm70: {capability: 7.0, dtypes: *no_bf16, names: [V100, TITAN V]}
  sm72: {capability: 7.2, dtypes: *no_bf16, names: [JETSON AGX XAVIER, XAVIER]}
  sm75:
    capability: 7.5
    dtypes: *no_bf16
    names: [T4, GTX 1650, GTX 1660, RTX 2060, RTX 2070, RTX 2080, TITAN RTX,
            QUADRO RTX 4000, QUADRO RTX 5000, QUADRO RTX 6000, QUADRO RTX 8000]
  sm80: {capability: 8.0, dtypes: &all [bf16, fp16, fp32], names: [A100, A800, A30]}
  sm86:
    capability: 8.6
    dtypes: *all
    names: [A2, A10, A16, A40, RTX 3050, RTX 3060, RTX 3070, RTX 3080, RTX 3090,
            RTX A2000, RTX A4000, RTX A4500, RTX A5000, RTX A6000]
  sm87: {capability: 8.7, dtypes: *all, names: [JETSON AGX ORIN, JETSON ORIN, ORIN]}
  sm89:
    capability: 8.9
    dtypes: *all
    native: [fp8]
    names: [L4, L20, L40, RTX 4050, RTX 4060, RTX 4070, RTX 4080, RTX 4090,
            RTX 2000 ADA, RTX 4000 ADA, RTX 5000 ADA, RTX 6000 ADA]
  sm90: {capability: 9.0, dtypes: *all, native: [fp8], names: [H20, H100, H200, H800, GH200]}
  sm100: {capability: 10.0, dtypes: *all, native: &blackwell [fp8, nvfp4, mxfp4], names: [B100, B200, GB200]}
  sm103: {capability: 10.3, dtypes: *all, native: *blackwell, names: [B300, GB300]}
  sm110: {capability: 11.0, dtypes: *all, native: *blackwell, names: [JETSON AGX THOR, JETSON THOR, THOR]}
  sm120:
    capability: 12.0
    dtypes: *all
    native: *blackwell
    names: [RTX 5050, RTX 5060, RTX 5070, RTX 5080, RTX 5090,
            RTX PRO 4000, RTX PRO 4500, RTX PRO 5000, RTX PRO 6000, RTX 6000 PRO]
  sm121: {capability: 12.1, dtypes: *all, native: *blackwell, names: [DGX SPARK, GB10]}
  gfx90a: {dtypes: *all, names: [MI210, MI250]}
  gfx942: {dtypes: *all, native: [fp8], names: [MI300X, MI300A, MI300, MI325X, MI325]}
  gfx950: {dtypes: *all, native: [fp8, mxfp4], names: [MI350X, MI355X, MI350, MI355]}
  gfx1100: {dtypes: *all, names: [RX 7900]}

# The lowest compute capability at which vLLM loads each layout, as of 0.19.0 and 0.35.0.
formats:
  - {scheme: fp8, method: modelopt, versions: "<=0.19.0", minimum: 8.9, quantizes_activations: true}
  - {scheme: fp8, method: modelopt, minimum: 8.0, quantizes_activations: true}
  - {scheme: fp8, method: fbgemm-fp8, minimum: 8.0, quantizes_activations: true}
  - {scheme: fp8, minimum: 7.5, quantizes_activations: true}
  - {scheme: nvfp4, minimum: 7.5, quantizes_activations: true}
  - {scheme: mxfp4, minimum: 8.0, bf16_only: true, quantizes_activations: true}
  - {scheme: awq, minimum: 7.5}
  - {scheme: gptq, minimum: 6.0}

# Each engine with its dtype left at `auto`.
engines:
  vllm:
    name: vLLM
    fp32_becomes: bf16
    fp32_pooling_becomes: fp16
    refuses_fp16: {gemma2: "", gemma3: "", gemma3_text: "", glm4: "", shieldgemma2: ">=0.35", plamo2: "<=0.19.0"}
  sglang:
    name: SGLang
    fp32_becomes: fp16
  transformers:
    name: transformers
    falls_back: false
    fuses_projections: false
