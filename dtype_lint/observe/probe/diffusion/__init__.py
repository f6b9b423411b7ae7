"""Probing the models of diffusers. `pipeline` can be imported without torch and diffusers."""
