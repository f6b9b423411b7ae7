id: fp16-diffusion-transformer
summary: Flux and Z-Image are reported to overflow fp16 in their activations
explanation: Both were trained in bf16, and their hidden states pass the fp16 limit.
when:
  config: {_class_name: [FluxTransformer2DModel, ZImageTransformer2DModel]}
  dtype: fp16
measurable: true
effect: Expect black or degraded images.
remedy: "Serve it in {wider}."
sources: [https://github.com/huggingface/diffusers/issues/9097, https://github.com/Tongyi-MAI/Z-Image/issues/15]
