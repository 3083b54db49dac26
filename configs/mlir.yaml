# A small U-Net, compiled for a BM1684X by inputs/mlir/make.py.
title: TPU memory
output: ../out/mlir.html
sections:
  - id: memory
    collector: mlir
    title: With layer groups
    path: inputs/mlir/segmenter_final.mlir
    capacity: 6 MiB
  - id: plain
    collector: mlir
    title: Without layer groups
    path: inputs/mlir/segmenter_no_groups_final.mlir
budgets:
  - {metric: memory.peak_live_bytes, max: 6 MiB}
