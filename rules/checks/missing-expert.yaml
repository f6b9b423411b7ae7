id: missing-expert
summary: A layer does not have the experts that the config promises
evidence: stored
explanation: |
  The experts of each layer are counted and compared with the config's num_experts, num_local_experts or
  n_routed_experts. Where all experts are stacked in one tensor, its first axis is compared.
effect: >-
  Loading fails, or the missing experts are left uninitialized. Then only the tokens that are routed to them go wrong,
  so a short test may not show it.
fix: |
  Export the checkpoint again. The likely cause is a save that wrote the experts of only some expert-parallel ranks.
  If you pruned experts on purpose, number the others from 0, and correct the router and the config.
outcomes:
  absent:
    severity: error
    message: "{what} missing"
    how: "The config's {key} is {promised}, and {holder} has {stored}."
  gap:
    severity: error
    message: "{what} missing"
    how: "{holder} has {stored}, and their numbering has a gap."
  all:
    severity: error
    message: "all of {module} are missing"
    how: "The config's {key} is {promised}. This layer has a router, and no experts."
  stacked:
    severity: error
    message: "{module} holds {stored} experts, and the config says {promised}"
    how: "The first axis of {tensor} is {stored}, and the config's {key} is {promised}."
  extra:
    severity: warning
    message: "{holder} has more experts than the config says"
    how: "The config's {key} is {promised}, and {holder} has {stored}."
    effect: Loading fails, or the extra experts are never used.
    fix: "Correct {key}. The config probably belongs to another model."
