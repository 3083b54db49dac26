# Correct dumps from AReaL's packer, on random tokens. Their zips were deflated to keep them small.
# inputs/tree/scattered holds the sequences of grpo dealt out at random: try it against this report as a baseline.
title: Tree packing
output: ../out/tree.html
sections:
  - {id: grpo, collector: tree, title: "GRPO, two calls on two ranks", path: inputs/tree/grpo}
  - {id: chat, collector: tree, title: Multi-turn chats, path: inputs/tree/multi_turn}
budgets:
  - {metric: grpo.compression_ratio, min: 1.5}
