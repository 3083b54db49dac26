# The run of kineto.yaml after three mistakes: no autocast, no pinned memory and a slower loader.
# It breaks both budgets. `--baseline out/kineto.html` shows what changed.
title: Classifier training
output: ../out/kineto-regressed.html
sections:
  - id: step
    collector: kineto
    path: inputs/kineto/train_slow.json.gz
budgets:
  - {metric: step.step_pace_us, max: 50 ms}
  - {metric: step.peak_memory_bytes, max: 8 GiB}
