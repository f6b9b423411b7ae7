"""Building the class of transformers with weights that are read on demand, and how well the checkpoint fits it."""
