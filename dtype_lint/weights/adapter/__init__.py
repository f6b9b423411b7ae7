"""Merging a PEFT LoRA into its base model (`--base`), with nothing written."""
