"""The probe: running real inputs through the model's class in torch, with its weights read one at a time.

`probe_model` is the way in, and `outputs` is the one for comparing two checkpoints. `loading/` builds the model,
`inputs/` makes its batches, `forward`, `lockstep` and `dispatch` run them, and `watching/` records what they compute.

Only this package imports torch and transformers. `request` and `failures` can be imported without them.
"""
