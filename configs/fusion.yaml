# Needs torch alone. Building it runs the code in inputs/fusion/models.py.
title: Operator fusion
output: ../out/fusion.html
sections:
  - id: decoder
    collector: fusion
    title: A 12-layer decoder on an H100
    model: inputs/fusion/models.py:decoder   # the factory returns its example input too
    dtype: bfloat16
    strategy: epilogue
    hardware: h100
  - id: convnet
    collector: fusion
    title: A small convolutional network
    model: inputs/fusion/models.py:ConvNet
    inputs: [{shape: [8, 3, 224, 224]}]
budgets:
  - {metric: decoder.fused_bytes, max: 1 GiB}
