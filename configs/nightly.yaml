# One night of a series that is kept in an archive. $MODEL chooses that night's input.
title: Segmenter nightly
output: ../out/nightly.html
series: segmenter
archive: ../out/archive
sections:
  - {id: memory, collector: mlir, path: "inputs/mlir/${MODEL:-segmenter}_final.mlir"}
budgets:
  - {metric: memory.peak_live_bytes, max_increase: 5%}
