title: Attention layer
budgets:
  - {metric: kineto.work, unchanged: true}
  - {metric: run.step_pace_us, max_increase: 10%, allow_noise: true}
  - {metric: metrics.loss, max_increase: 10%}
