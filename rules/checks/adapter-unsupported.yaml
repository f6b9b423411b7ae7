id: adapter-unsupported
summary: The engine refuses an adapter, or scales it in another way than PEFT
evidence: stored
explanation: |
  With --engine, an adapter's config is held against what that engine does with an adapter that it serves beside the
  base. The rest of the check describes the merged model, which any engine can serve.
how: This was read in the source of {engine}.
fix: Merge the adapter into its base with PEFT's merge_and_unload, and serve the merged model.
outcomes:
  refused:
    severity: warning
    message: "{engine} refuses an adapter whose {key} is {stated}"
    effect: Loading the adapter fails.
  scale:
    severity: warning
    message: "{engine} applies the LoRA of {name} at {ratio} times its trained strength"
    how: "Its source multiplies every LoRA by lora_alpha / r. LoRAs for which PEFT has another scale: {count}."
    effect: The adapter loads with no error, and the model is not the one that was trained.
