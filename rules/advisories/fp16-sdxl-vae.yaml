id: fp16-sdxl-vae
summary: The SDXL VAE is reported to overflow fp16 in its activations
explanation: |
  The weights fit. A VAE that was retrained or rescaled for fp16 sets force_upcast to false in its config. Where the VAE
  is run, an overflow that is found takes the place of this advisory, and a clean run makes it a note.
when:
  config: {_class_name: [AutoencoderKL], scaling_factor: [0.13025], force_upcast: [true, null]}
  dtype: fp16
measurable: true
effect: Expect black images.
remedy: |
  Run the VAE in fp32, as diffusers' SDXL pipelines do.
  Or use a VAE that was retrained for fp16.
sources: [https://github.com/huggingface/diffusers/issues/11228]
