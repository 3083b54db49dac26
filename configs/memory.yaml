# Snapshots from an H100: a training run, an evaluation that lacks no_grad, and two runs that ran out of memory.
# So this build fails, with exit 1.
title: GPU memory
output: ../out/memory.html
sections:
  - {id: long_batch, collector: memory, title: A long batch, path: inputs/memory/oom_logits.pickle}
  - {id: caches, collector: memory, title: Caches of one size, path: inputs/memory/oom_fragmented.pickle}
  - {id: evaluation, collector: memory, title: Evaluation, path: inputs/memory/eval_with_grad.pickle}
  - {id: training, collector: memory, title: Training, path: inputs/memory/healthy.pickle}
budgets:
  - {metric: training.peak_bytes, max: 4 GiB}
  - {metric: training.growth_bytes, max: 0}
