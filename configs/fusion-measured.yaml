# Estimates beside the times that a trace of the same model recorded on an H200.
title: Fusion against a trace
output: ../out/fusion-measured.html
sections:
  - {id: step, collector: kineto, path: inputs/kineto/train.json.gz}
  - id: model
    collector: fusion
    model: inputs/kineto/net.py:Classifier
    inputs: [{shape: [256, 3, 128, 128]}]
    dtype: bfloat16
    strategy: epilogue
    hardware: h200
    measured_from: step
