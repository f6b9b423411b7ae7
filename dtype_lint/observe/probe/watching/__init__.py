"""Looking at the values that a forward pass computes, without changing them. `observer` calls the rest."""
