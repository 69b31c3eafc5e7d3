"""The first stage: a workload's tensors and operators, with their shape and type rules."""
