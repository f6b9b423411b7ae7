# GPUs, the quantized formats that they run, and how engines choose a dtype.

# Left out when a GPU's name is matched.
filler_words: [nvidia, geforce, tesla, rtx, gtx, amd, instinct, radeon]
# What may follow a known name, as regular expressions in which a space parts letters from digits. Anything else is
# refused, because it may name another GPU.
name_endings:
  - '\d+ (gb|gib|g|q|c|e)|\d+ gi|16|24|32|40|48|80|94|96|141|[1248]|\d+ [ab]|(hbm|gddr) \d( [ex])?|hbm|mig|x \d'
  - '(sxm|nvl)( \d+)?|pcie|pci e|oam|dgxs|fhhl|hgx|ls|ac|vf|hf|nvlink|active|superchip|tensor core'
  - 'pg \d+ \d+|sff|xm|fe|passive|collectors|developer kit|sx \d|[ahln](?! \d+( |$)(?![cq]( |$)))'
  # What clouds add.
  - 'mega|shared|small|medium|large'
  - 'ti|super|xtx|xt|gre|oem|lhr|nano|nx|v 2|[dgsx]|laptop|mobile|embedded|gpu|graphics|nvgpu|(with )?max q( design)?'
  - 'pascal|volta|turing|ampere|ada|lovelace|hopper|blackwell|generation|server|workstation|founders|edition'

# `dtypes` starts with the one that engines fall back to. `native` are the formats with hardware matmuls.
# NVIDIA lists its GPUs at https://developer.nvidia.com/cuda-gpus and https://developer.nvidia.com/cuda-legacy-gpus,
# which are the source for the Quadro P cards and the RTX A3000, 4000 SFF, 4500 Ada and PRO 2000.
architectures:
  sm37: {capability: 3.7, dtypes: [fp32], names: [K80]}
  sm52: {capability: 5.2, dtypes: [fp32], names: [M40, M60, GTX 970, GTX 980]}
  sm60: {capability: 6.0, dtypes: &no_bf16 [fp16, fp32], names: [P100]}
  sm61:
    capability: 6.1
    dtypes: *no_bf16
    names: [P4, P40, GTX 1050, GTX 1060, GTX 1070, GTX 1080, TITAN X, TITAN XP,
            P2000, P4000, P5000, P6000, QUADRO P2000, QUADRO P4000, QUADRO P5000, QUADRO P6000]
  sm70: {capability: 7.0, dtypes: *no_bf16, names: [V100, TITAN V]}
  sm72: {capability: 7.2, dtypes: *no_bf16, names: [JETSON AGX XAVIER, XAVIER]}
  sm75:
    capability: 7.5
    dtypes: *no_bf16
    names: [T4, GTX 1650, GTX 1660, RTX 2060, RTX 2070, RTX 2080, TITAN RTX,
            QUADRO RTX 4000, QUADRO RTX 5000, QUADRO RTX 6000, QUADRO RTX 8000]
  sm80: {capability: 8.0, dtypes: &all [bf16, fp16, fp32], names: [A100, A800, A30]}
  # RTX 2050, A400 and A1000: the device line in published llama.cpp logs. A5500: third-party tables of GPUs.
  sm86:
    capability: 8.6
    dtypes: *all
    names: [A2, A10, A16, A40, RTX 2050, RTX 3050, RTX 3060, RTX 3070, RTX 3080, RTX 3090,
            RTX A400, RTX A1000, RTX A2000, RTX A3000, RTX A4000, RTX A4500, RTX A5000, RTX A5500, RTX A6000]
  sm87: {capability: 8.7, dtypes: *all, names: [JETSON AGX ORIN, JETSON ORIN, ORIN]}
  # RTX 5880: its full name is RTX 5880 Ada Generation, and NVIDIA lists every Ada GPU as 8.9.
  sm89:
    capability: 8.9
    dtypes: *all
    native: [fp8]
    names: [L4, L20, L40, RTX 4050, RTX 4060, RTX 4070, RTX 4080, RTX 4090,
            RTX 2000 ADA, RTX 4000 ADA, RTX 4000 SFF, RTX 4500 ADA, RTX 5000 ADA, RTX 5880, RTX 6000 ADA]
  sm90: {capability: 9.0, dtypes: *all, native: [fp8], names: [H20, H100, H200, H800, GH200]}
  sm100: {capability: 10.0, dtypes: *all, native: &blackwell [fp8, mxfp8, nvfp4, mxfp4], names: [B100, B200, GB200]}
  # What CUDA 12 calls Jetson Thor: https://github.com/openxla/xla/pull/30514
  sm101: {capability: 10.1, dtypes: *all, native: *blackwell}
  sm103: {capability: 10.3, dtypes: *all, native: *blackwell, names: [B300, GB300]}
  sm110: {capability: 11.0, dtypes: *all, native: *blackwell, names: [JETSON AGX THOR, JETSON THOR, THOR]}
  # RTX 6000D: SGLang 1.0.1, srt/layers/moe/moe_runner/deep_gemm.py
  sm120:
    capability: 12.0
    dtypes: *all
    native: *blackwell
    names: [RTX 5050, RTX 5060, RTX 5070, RTX 5080, RTX 5090,
            RTX PRO 2000, RTX PRO 4000, RTX PRO 4500, RTX PRO 5000, RTX PRO 6000, RTX 6000 PRO, RTX 6000D]
  sm121: {capability: 12.1, dtypes: *all, native: *blackwell, names: [DGX SPARK, GB10]}
  gfx90a: {dtypes: *all, names: [MI210, MI250, MI250X/MI250]}
  # MI308X: named in vLLM 0.35.0, platforms/rocm.py, and shown as gfx942 in published ROCm benchmarks.
  gfx942: {dtypes: *all, native: [fp8], fp8_is_fnuz: true, names: [MI300X, MI300A, MI300, MI308X, MI308, MI325X, MI325]}
  gfx950: {dtypes: *all, native: [fp8, mxfp8, mxfp4], names: [MI350X, MI355X, MI350, MI355]}
  gfx1100: {dtypes: *all, names: [RX 7900]}
  # 8060S and R9700: vLLM 0.35.0, platforms/rocm.py. RX 9060 and 9070: LLVM's docs/AMDGPUUsage.rst
  gfx1151: {dtypes: *all, names: [8060S]}
  gfx1200: {dtypes: *all, native: [fp8], names: [RX 9060]}
  gfx1201: {dtypes: *all, native: [fp8], names: [RX 9070, R9700, AI PRO R9700]}

# Formats whose activations are quantized too, on a GPU that has them in hardware.
quantize_activations: [fp8, mxfp8, nvfp4, mxfp4]

# When no engine is named, its minimum GPU for each format applies, and activations are rounded as it rounds them.
reference_engine: vllm

# Each engine with its dtype left at `auto`. An engine that is named without a version is taken to be `newest`.
# A `source` gives the releases that were read, and the file in them. In `formats`, the first entry that fits counts,
# and `minimum` is the lowest compute capability on which the engine loads that format.
engines:
  vllm:
    name: vLLM
    newest: 0.35.0
    # 0.35.0: get_torch_dtype in transformers_utils/model_arch_config_convertor.py
    unnamed_dtype: widest
    # 0.35.0: _resolve_auto_dtype in config/model.py
    fp32_becomes: bf16
    fp32_pooling_becomes: fp16
    refuses_fp16:
      - {model_types: [gemma2, gemma3, gemma3_text, glm4], source: "0.18.1 to 0.35.0: config/model.py"}
      - {model_types: [plamo2], versions: "<0.27", source: "0.26.0 and 0.27.0: config/model.py"}
      - {model_types: [shieldgemma2], versions: ">=0.35", source: "0.34.0 and 0.35.0: config/model.py"}
    keeps_fp32:
      - &gemma4_pooler
        model_types: [gemma4]
        versions: ">=0.29"
        what: the output of Gemma 4's vision pooler in fp32 until it is standardized
        modules: ['vision_tower\.(pooler|std_bias)']
        source: "0.28.0 and 0.29.0: it calls the pooler of transformers, and begins to require 5.10.4 of that"
    divides_stream:
      - {model_types: [deepseek_v2, deepseek_v3, kimi_k2], by: routed_scaling_factor,
         source: "0.19.0 and 0.35.0: model_executor/models/deepseek_v2.py"}
    oldest_gpu:
      - {versions: ">=0.20", minimum: 7.5, source: "0.19.0 and 0.20.0: the wheel's _C library moves to CUDA 13"}
    # These files are in model_executor/layers/quantization.
    formats:
      - {method: modelopt, mxfp8: true, minimum: 8.0, bf16_only: true, source: "0.21.0 to 0.35.0: modelopt.py"}
      - {method: mxfp8, minimum: 8.0, bf16_only: true, source: "0.35.0: __init__.py, modelopt.py"}
      - {method: modelopt, mixed: true, versions: "<0.24", minimum: 8.9, source: "0.23.0: modelopt.py"}
      - {method: modelopt, mixed: true, minimum: 7.5, source: "0.24.0 to 0.35.0: modelopt.py"}
      - {schemes: [fp8], method: modelopt, versions: "<0.27", minimum: 8.9, source: "0.18.1 to 0.26.0: modelopt.py"}
      - {schemes: [fp8], method: modelopt, minimum: 8.0, source: "0.27.0 to 0.35.0: modelopt.py"}
      - {schemes: [fp8], method: quark, mxfp8: false, minimum: 8.9, source: "0.35.0: quark/schemes"}
      - {schemes: [mxfp4, mxfp6], method: quark, minimum: 7.0, source: "0.35.0: quark/schemes"}
      - {schemes: [fp8], method: fbgemm-fp8, minimum: 8.0, source: "0.21.0 and 0.35.0: fbgemm_fp8.py"}
      - {schemes: [fp8], minimum: 7.5, source: "0.21.0 and 0.35.0: fp8.py"}
      - {schemes: [nvfp4], minimum: 7.5, source: "0.21.0 and 0.35.0: modelopt.py, compressed_tensors/schemes"}
      - {schemes: [mxfp4], method: mxfp4, minimum: 8.0, bf16_only: true, source: "0.21.0 and 0.35.0: mxfp4.py"}
      - {schemes: [mxfp4], minimum: 8.0, source: "0.21.0 and 0.35.0: compressed_tensors/schemes"}
      - {schemes: [int4], trait: fp8-inputs, minimum: 9.0, source: "0.35.0: compressed_tensors/compressed_tensors.py"}
      - {schemes: [int4, int8], minimum: 7.5, source: "0.21.0 and 0.35.0: compressed_tensors/schemes"}
      - {schemes: [awq], minimum: 7.5, source: "0.35.0: auto_awq.py"}
      - {schemes: [gptq], minimum: 6.0, source: "0.35.0: auto_gptq.py"}
    refusals:
      - method: gptq
        trait: grouped-act-order
        versions: ">=0.30"
        what: GPTQ checkpoints that have groups and desc_act
        fix: Quantize again with desc_act set to false, or use vLLM 0.29.
        source: "0.29.0, 0.30.0 and 0.35.0: quantization/utils/gptq_utils.py"
      - method: modelopt
        except_algorithms:
          [FP8, FP8_PER_CHANNEL_PER_TOKEN, FP8_PB_WO, MXFP8, NVFP4, W4A16_NVFP4, INT8_PB_WO, MIXED_PRECISION]
        versions: ">=0.35"
        what: &other_algorithms ModelOpt checkpoints with this quant_algo
        fix: &usual_algorithms Quantize again to FP8 or NVFP4, or serve it with TensorRT-LLM.
        source: "0.35.0: QUANT_ALGOS in quantization/modelopt.py"
      - method: gptq
        trait: asymmetric
        versions: ">=0.22"
        what: &asymmetric GPTQ checkpoints that have sym set to false
        fix: Quantize again with sym set to true, or use vLLM 0.21.
        source: &auto_gptq "0.21.0, 0.22.0 and 0.35.0: quantization/auto_gptq.py"
      - method: gptq
        except_bits: [4, 8]
        versions: ">=0.22"
        what: &other_widths GPTQ checkpoints with other widths than 4 and 8 bits
        fix: Quantize again to 4 or 8 bits, or use vLLM 0.21.
        source: *auto_gptq
      - method: awq
        except_bits: [4]
        versions: ">=0.22"
        what: AWQ checkpoints with another width than 4 bits
        fix: Quantize again to 4 bits.
        source: "0.22.0: quantization/awq.py and awq_marlin.py; 0.35.0: auto_awq.py"
      - method: compressed-tensors
        trait: grouped-act-order
        versions: ">=0.35"
        what: compressed-tensors checkpoints whose actorder is group, dynamic or true
        fix: Quantize again with actorder set to weight, or use vLLM 0.34.
        source: "0.34.0 and 0.35.0, which pins compressed-tensors 0.20.1: its quantization/quant_args.py"
      - method: compressed-tensors
        trait: sparsity
        versions: ">=0.22"
        what: compressed-tensors checkpoints whose sparsity_config has targets
        fix: If the weights are stored dense, remove sparsity_config from the config. Or use vLLM 0.21.
        source: "0.21.0, 0.22.0 and 0.35.0: quantization/compressed_tensors/compressed_tensors.py"
      - method: bitsandbytes
        versions: ">=0.28"
        what: bitsandbytes checkpoints without a plugin
        fix: Use another format or vLLM 0.27. If you have installed a plugin for bitsandbytes, ignore this rule.
        source: "0.27.0, 0.28.0 and 0.35.0: quantization/__init__.py"
      - method: fbgemm-fp8
        versions: ">=0.18"
        what: fbgemm FP8 checkpoints without a flag
        fix: Start vLLM with --allow-deprecated-quantization, or convert the checkpoint to compressed-tensors.
        source: "0.18.1 to 0.35.0: quantization/__init__.py and config/model.py"
    methods:
      - versions: ">=0.35"
        names: [auto-awq, auto-gptq, auto-round, awq, awq-marlin, compressed-tensors, deepseek-v4-fp8, experts-int8,
                fbgemm-fp8, fp8, gpt-oss-mxfp4, gptq, gptq-marlin, humming, inc, inkling2, modelopt, moe-wna16, mxfp4,
                mxfp8, quark, torchao, w4afp8]
        source: "0.35.0: quantization/__init__.py"
    weights_only:
      - {schemes: [fp8], trait: square-blocks, gpus: [sm89], versions: ">=0.20",
         source: "0.20.0 to 0.35.0: model_executor/kernels/linear/__init__.py"}
    powers_of_two:
      - {trait: square-blocks, gpus: [sm90, sm100, sm103], source: "0.35.0: is_deep_gemm_e8m0_used in utils/deep_gemm.py"}
    ignores_cache:
      - {method: compressed-tensors, trait: latent-cache, source: "0.35.0: layers/attention/mla_attention.py"}
    queries:
      - {rounded: never, gpus: &without_fp8_attention [sm80, sm86, sm87, sm89, sm120, sm121],
         source: "0.35.0: v1/attention/backends/flashinfer.py"}
      - {rounded: with-scale, source: "0.35.0: layers/attention/attention.py and layers/quantization/kv_cache.py"}
    marlin_gpus:
      - {gpus: [sm75, sm80, sm86, sm87, sm89], source: "0.35.0: model_executor/kernels/linear/__init__.py"}
      - {gpus: [sm90], versions: "<0.32", source: "0.31.0 and 0.32.0, which prefers the Humming kernel there"}
      - {gpus: [sm110, sm120, sm121], weights_only: true, source: "0.35.0: model_executor/kernels/linear/__init__.py"}
      - {gpus: [sm100, sm103], weights_only: true, fp16_only: true, versions: ">=0.35",
         source: "0.35.0: model_executor/kernels/linear/__init__.py"}
    # These are read in quantization/utils/marlin_utils_fp4.py.
    marlin_builds:
      - {versions: "<0.19", loses_small_scales: [bf16], rounds_before_global_scale: true, source: "0.18.1"}
      - {versions: "<0.20", source: "0.19.0 and 0.19.1"}
      - {loses_small_scales: [fp16, bf16], lifts_scales_in_bf16: true, source: "0.20.0 to 0.35.0"}
    fp16_caveats:
      - schemes: [gptq, awq, int4, int8, fp8]
        gpus: [sm75]
        accumulates_in_fp16: true
        says: >-
          On this GPU, vLLM's Marlin kernel adds up the products of most quantized layers in fp16.
          A partial sum can overflow where the result fits, and that was not checked.
        source: "use_fp16_accum in csrc/libtorch_stable/quantization/marlin/marlin_template.h"
      - model_types: [qwen3_next, qwen3_5_text, qwen3_5_moe_text]
        says: >-
          vLLM holds the state of linear attention in fp16 for each chunk of a prompt, and between tokens too unless
          the config's mamba_ssm_dtype or --mamba-ssm-cache-dtype widens it. That state was not checked.
        source: "0.35.0: layers/mamba/mamba_utils.py and third_party/flash_linear_attention/ops/chunk_delta_h.py"
      - model_types: [mamba2, granitemoehybrid]
        says: >-
          vLLM holds the state of Mamba-2 in fp16 between tokens, unless --mamba-ssm-cache-dtype widens it. That state
          was not checked.
        source: "0.35.0: layers/mamba/mamba_utils.py"

  sglang:
    name: SGLang
    newest: 1.0.1
    # 0.5.9 and 1.0.1: _get_and_verify_dtype in srt/configs/model_config.py
    unnamed_dtype: fp32
    prefers_text_dtype: true
    fp32_becomes: fp16
    fp32_becomes_by_type_prefix: {gemma: bf16}
    # 1.0.1: legacy_gpu_dtype in srt/model_executor/model_runner_components/load_model_utils.py
    forces_fp16_without_bf16: true
    # 0.5.10 and 0.5.11: get_hf_text_config begins to copy the whole model's dtype into the text config.
    reads_only_text_dtype: "<0.5.11"
    forced_dtypes:
      - architectures: [MistralLarge3ForCausalLM, MistralLarge4ForCausalLM, PixtralForConditionalGeneration]
        dtype: bf16
        source: "0.5.9: srt/server_args.py; 1.0.1: srt/arg_groups/model_override_base.py"
      - architectures: [GptOssForCausalLM]
        method: mxfp4
        dtype: bf16
        source: "0.5.9: srt/server_args.py; 1.0.1: srt/arg_groups/model_overrides/gpt_oss.py"
    keeps_apart:
      - {groups: [in_proj_qkv, in_proj_b], versions: "<0.5.10", source: "0.5.9 and 0.5.10: srt/models/qwen3_5.py"}
    oldest_gpu:
      - {minimum: 7.5, source: "1.0.1: srt/model_executor/model_runner_components/load_model_utils.py"}
    # These files are in srt/layers/quantization.
    formats:
      - {mxfp8: true, method: modelopt, minimum: 10.0, source: "1.0.1: fp8.py"}
      - {mxfp8: true, method: mxfp8, minimum: 10.0, source: "1.0.1: fp8.py"}
      - {mxfp8: true, method: compressed-tensors, minimum: 10.0, source: "1.0.1: compressed_tensors/schemes"}
      - {method: modelopt, mixed: true, versions: ">=1", minimum: 8.0, source: "1.0.1: modelopt_quant.py"}
      - {schemes: [fp8], method: modelopt, minimum: 8.9, source: "0.5.9 and 1.0.1: modelopt_quant.py"}
      - {schemes: [fp8], minimum: 8.0, source: "0.5.9 and 1.0.1: fp8.py, compressed_tensors/schemes"}
      - {schemes: [nvfp4], method: modelopt, versions: "<0.5.13", minimum: 10.0, source: "0.5.12: modelopt_quant.py"}
      - {schemes: [nvfp4], method: compressed-tensors, versions: "<=0.5.20", minimum: 10.0,
         source: "0.5.9 and 0.5.20: compressed_tensors/schemes"}
      - {schemes: [nvfp4], minimum: 8.0, source: "0.5.13 and 1.0.1: modelopt_quant.py; 1.0.1: compressed_tensors/schemes"}
      - {schemes: [mxfp4], minimum: 8.0, source: "0.5.9 and 1.0.1: mxfp4.py"}
      - {schemes: [int4, int8], minimum: 8.0, source: "0.5.9 and 1.0.1: compressed_tensors/schemes"}
      - {schemes: [awq], minimum: 7.5, source: "1.0.1: awq/awq.py"}
      - {schemes: [gptq], versions: ">=0.5.20", minimum: 8.0, source: "0.5.19, 0.5.20, 1.0.1: __init__.py, gptq/gptq.py"}
    refusals:
      - method: modelopt
        except_algorithms: [FP8, MXFP8, NVFP4, NVFP4_AWQ, W4A16_NVFP4, MIXED_PRECISION]
        versions: ">=1.0.1"
        what: *other_algorithms
        fix: *usual_algorithms
        source: "1.0.1: srt/configs/model_config.py, srt/layers/quantization/modelopt_quant.py"
      - method: fbgemm-fp8
        versions: ">=0.5.16"
        what: fbgemm FP8 checkpoints
        fix: Convert the checkpoint to compressed-tensors.
        source: "0.5.15, 0.5.16 and 1.0.1: srt/layers/quantization/__init__.py"
      - method: gptq
        trait: asymmetric
        versions: ">=0.5.20"
        nvidia_only: true
        what: *asymmetric
        fix: Quantize again with sym set to true, or use SGLang 0.5.19.
        source: &only_marlin "0.5.19, 0.5.20 and 1.0.1: srt/layers/quantization/__init__.py and gptq/gptq.py"
      - method: gptq
        except_bits: [4, 8]
        versions: ">=0.5.20"
        nvidia_only: true
        what: *other_widths
        fix: Quantize again to 4 or 8 bits, or use SGLang 0.5.19.
        source: *only_marlin
      - method: awq
        except_bits: [4, 8]
        what: AWQ checkpoints with other widths than 4 and 8 bits
        fix: Quantize again to 4 bits.
        source: "1.0.1: srt/layers/quantization/awq/awq.py"
    methods:
      - versions: ">=1.0.1"
        names: [auto-round, auto-round-int8, awq, awq-marlin, bitsandbytes, blockwise-int8, compressed-tensors, fp8, gguf,
                gptq, gptq-marlin, humming, inkling2, minimax-m3-nvfp4, modelopt, modelslim, moe-wna16, mxfp-w4a8, mxfp4,
                mxfp8, nvfp4-online, petit-nvfp4, quark, quark-int4fp8-moe, quark-mxfp4, w4afp8, w8a8-fp8, w8a8-int8]
        source: "1.0.1: srt/layers/quantization/__init__.py"
    powers_of_two:
      - {trait: square-blocks, gpus: [sm100, sm103], source: "1.0.1: srt/layers/deep_gemm_wrapper/configurer.py"}
    ignores_cache:
      - {method: compressed-tensors, trait: cache-by-head, source: "1.0.1: compressed_tensors/compressed_tensors.py"}
    queries:
      - {rounded: never, gpus: *without_fp8_attention, source: "1.0.1: srt/layers/attention/flashinfer_backend.py"}
      - {rounded: without-scale, source: "1.0.1: srt/layers/attention/flashattention_backend.py and trtllm_mha_backend.py"}
    marlin_gpus:
      - {gpus: [sm80, sm86, sm87, sm89, sm90], versions: ">=0.5.13", source: "0.5.13 and 1.0.1: fp4_utils.py"}
      - {gpus: [sm110, sm120, sm121], weights_only: true, versions: ">=1.0.1",
         source: "1.0.1: modelopt_quant.py, compressed_tensors/schemes"}
    marlin_builds:
      - {loses_small_scales: [bf16], rounds_before_global_scale: true,
         source: "1.0.1: marlin_utils_fp4.py, and kernels/jit/csrc/gemm/marlin"}
    fp16_caveats:
      - schemes: [nvfp4]
        gpus: [sm110, sm120, sm121]
        says: >-
          SGLang runs NVFP4 layers that have no input scale on Marlin, which can overflow where their output fits.
          Only the inputs that were tried were held against that limit.
        source: "1.0.1: modelopt_quant.py, compressed_tensors/schemes"

  transformers:
    name: transformers
    newest: 5.27.1
    falls_back: false
    fuses_projections: false
    has_eager_attention: true
    emulates:
      - {method: compressed-tensors, source: "compressed-tensors 0.20.1: quantization/lifecycle/forward.py"}
    queries:
      - {rounded: if-stored, source: "compressed-tensors 0.20.1: modeling/attention.py"}
    refusals:
      - method: modelopt
        what: ModelOpt's exports
        fix: Serve it with vLLM, SGLang or TensorRT-LLM, or quantize with llm-compressor.
        source: "5.27.1: AUTO_QUANTIZER_MAPPING in quantizers/auto.py"
      - method: compressed-tensors
        trait: grouped-act-order
        what: checkpoints whose actorder is group, dynamic or true, with compressed-tensors 0.19 or later
        fix: Quantize again with actorder set to weight, or install compressed-tensors 0.18.
        source: "compressed-tensors 0.18.0 and 0.20.1: quantization/quant_args.py"
    methods:
      - versions: ">=5.27.1"
        names: [aqlm, auto-round, awq, bitnet, bitsandbytes, compressed-tensors, eetq, fbgemm-fp8, fouroversix, fp-quant,
                fp8, gemma, gguf, gptq, higgs, hqq, metal, mxfp4, mxfp8, nvfp4, quanto, quark, sinq, spqr, torchao, vptq]
        source: "5.27.1: AUTO_QUANTIZER_MAPPING in quantizers/auto.py"
    keeps_fp32:
      - model_types: [t5, mt5, umt5, udop, pop2piano]
        what: each DenseReluDense.wo in fp32 when from_pretrained loads the model, and with it the residual stream
        modules:
          - 'DenseReluDense\.wo(\.\w+)?'
          # Adding wo's output makes the stream fp32, from the end of the first block on. Before that it is clamped.
          - '(en|de)coder\.block\.\d+'
          - '(en|de)coder\.block\.[1-9]\d*\.layer\.\d'
          - 'encoder\.block\.0\.layer\.1'
          - 'decoder\.block\.0\.layer\.2'
          # The norms take the stream in fp32, and their output is checked where the next projection takes it.
          - '(en|de)coder\.(block\.\d+\.layer\.\d\.(layer_norm|dropout)|final_layer_norm)'
        source: "5.27.1: _keep_in_fp32_modules in models/t5/modeling_t5.py"
      - {<<: *gemma4_pooler, versions: ">=5.10.1", source: "5.10.1 and 5.27.1: Gemma4VisionPooler in models/gemma4/modeling_gemma4.py"}
