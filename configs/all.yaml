# The night after all-before.yaml; build that first. Training lost its mixed precision and its fast loader,
# prompts were scattered over the ranks, and the compiled model keeps one more tensor alive.
title: Nightly
output: ../out/all.html
baseline: ../out/all-before.html
sections:
  - {id: step, collector: kineto, title: Training step, path: inputs/kineto/train_slow.json.gz}
  - id: model
    collector: fusion
    model: inputs/kineto/net.py:Classifier
    inputs: [{shape: [256, 3, 128, 128]}]
    hardware: h200
    measured_from: step
  - {id: packing, collector: tree, path: inputs/tree/scattered, max_detailed: 1}
  - {id: memory, collector: mlir, path: inputs/mlir/segmenter_worse_final.mlir}
budgets:
  - {metric: step.step_pace_us, max_increase: 5%}
  - {metric: memory.peak_live_bytes, max: 6 MiB}
  - {metric: packing.compression_ratio, min: 1.25}
