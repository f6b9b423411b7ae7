"""Probing the models of diffusers: VAEs, denoisers and the safety checker.

`probe_model` is the way in. `pipeline` can be imported without torch and diffusers.
"""
