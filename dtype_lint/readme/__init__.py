"""Our section of a README: finding it, telling our words from the user's, and replacing or removing it."""
