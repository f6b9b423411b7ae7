id: overflow-unless-upcast
summary: A VAE overflows fp16, and its config asks pipelines to run it in fp32
evidence: reproduced
explanation: |
  With force_upcast in a VAE's config, the SDXL pipelines of diffusers and a few others move it to fp32. The VAE itself,
  the other pipelines and other programs ignore the setting. This is a note if the VAE is part of a pipeline that acts on
  it, and a warning for an SDXL VAE that is alone. Any other VAE that overflows gets activation-overflow.
how: "In float32, the {op} step gives this value on {cause}."
effect: Expect black images wherever the VAE does run in fp16.
outcomes:
  pipeline:
    severity: note
    message: "{short}{ch} would exceed {limit} under {target} ({value}), but its pipeline runs the VAE in fp32"
    fix: Leave force_upcast on, and keep the VAE in fp32 if you load it in another program.
  alone:
    severity: warning
    message: "{short}{ch} exceeds {limit} under {target} ({value}), unless a pipeline acts on force_upcast"
    fix: |
      Use a VAE that was retrained for fp16.
      Or run this one in {wider}.
      If you use the SDXL pipelines of diffusers, which run it in fp32, add this to the check:
        --keep-fp32 '*'
