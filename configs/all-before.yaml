# Four kinds of section on a good night. all.yaml takes this report as its baseline.
title: Nightly
output: ../out/all-before.html
sections:
  - {id: step, collector: kineto, title: Training step, path: inputs/kineto/train.json.gz}
  - id: model
    collector: fusion
    model: inputs/kineto/net.py:Classifier
    inputs: [{shape: [256, 3, 128, 128]}]
    dtype: bfloat16
    hardware: h200
    measured_from: step
  - {id: packing, collector: tree, path: inputs/tree/grpo, max_detailed: 1}
  - {id: memory, collector: mlir, path: inputs/mlir/segmenter_final.mlir}
