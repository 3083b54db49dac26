# A small U-Net, compiled for a BM1684X by inputs/mlir/make.py.
title: TPU memory
output: ../out/mlir.html
sections:
  - {id: memory, collector: mlir, path: inputs/mlir/segmenter_final.mlir, capacity: 6 MiB}
budgets:
  - {metric: memory.peak_live_bytes, max: 6 MiB}
