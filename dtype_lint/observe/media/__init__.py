"""The inputs of parts that do not start at tokens. `makers` has a maker of samples for each op that starts one."""
