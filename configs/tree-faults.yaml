# Call 1 has a leak in its mask, call 2 has flat position ids, and call 3 was padded on the left.
# So this build fails, with exit 1.
title: Tree packing with three faults
output: ../out/tree-faults.html
sections:
  - {id: packing, collector: tree, path: inputs/tree/faults}
