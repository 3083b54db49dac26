# Five training steps of a small image classifier on an NVIDIA H200. inputs/kineto/record.py recorded them.
title: Classifier training
output: ../out/kineto.html
sections:
  - id: step
    collector: kineto
    path: inputs/kineto/train.json.gz
