id: fp16-qwen-image
summary: Qwen-Image is reported to overflow fp16 in its transformer's blocks
explanation: diffusers clamps what each block returns to the fp16 limit, which avoids NaN and loses the true values.
when:
  config: {_class_name: [QwenImageTransformer2DModel]}
  dtype: fp16
measurable: true
effect: Expect black images, or degraded ones where the runtime clamps.
remedy: "Serve it in {wider}."
sources: [https://github.com/Comfy-Org/ComfyUI/issues/10751]
