# Three training steps of a 6-layer GPT-2 under autocast, on an NVIDIA H100, with 12 sequences of 1,024 tokens.
# When they were timed there, compiling the model saved 58% of the step, and padding its vocabulary 29%.
title: GPT-2 training
output: ../out/gpt2.html
sections:
  - id: step
    collector: kineto
    path: inputs/kineto/gpt2_train.json.gz
    unprofiled_step: 64990 us
    tokens_per_step: 12288
