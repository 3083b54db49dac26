# The decoder of fusion.yaml with its attention written out by hand, which breaks the budget.
title: Operator fusion
output: ../out/fusion-regressed.html
sections:
  - id: decoder
    collector: fusion
    title: A 12-layer decoder on an H100
    model: inputs/fusion/models.py:decoder
    args: {fused_attention: false}
    dtype: bfloat16
    strategy: epilogue
    hardware: h100
budgets:
  - {metric: decoder.fused_bytes, max: 1 GiB}
