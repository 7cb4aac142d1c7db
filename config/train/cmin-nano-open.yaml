# Training from random weights on one GPU, with NAIP (CC BY 4.0) and generated landscapes only. See docs/training.md.
preset: cmin-nano
position_encoding: radial
init: random
seed: 1
steps: 1000
train_patterns: [naip/*]
held_out: [naip/chico_*]
synthetic_fraction: 0.2
pair_generator: tensor
building_fraction: 0.3
freeze_batch_norm: true
phases:
  - until: 0.6
    shapes:
      - {view: 96, window: 128, batch: 160}
  - until: 1.0
    shapes:
      - {view: 96, window: 128, batch: 160}
      - {view: 128, window: 192, batch: 80}
      - {view: 160, window: 320, batch: 32}
losses:
  token_contrastive: 1.0
  view_contrastive: 0.4
  score_ranking: 0.15
  weight_regularization: 0.03
  heatmap_contrastive: 0.25
  fused: 0.15
optimizer:
  name: muon
  learning_rate: 2.0e-3
  weight_decay: 0.1
  schedule: linear
  warmup_steps: 100
  decay_start_fraction: 0.2
validation: {every: 1000, batches: 16, shape: {view: 128, window: 256, batch: 32}}
save_every: 100
