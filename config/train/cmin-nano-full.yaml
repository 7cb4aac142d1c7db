# The cmin-nano recipe from random weights, in batches that suit a GPU. See docs/training.md.
preset: cmin-nano
position_encoding: radial
init: random
seed: 1
steps: 20000
# Whole towns and sites. No cdd scene is held out: its crops overlap, and their locations are not recorded.
held_out: [naip/chico_*, sztaki/archieve_*, korea/04_*, korea/11_*, swissimage/684*]
freeze_batch_norm: true  # masked views and whole windows have different batch statistics
phases:
  # Small windows train fastest. Scans span the whole image, so later steps use the sizes of tracking.
  - until: 0.6
    shapes:
      - {view: 96, window: 128, batch: 48}
      - {view: 96, window: 160, batch: 36}
      - {view: 128, window: 192, batch: 24}
  - until: 1.0
    shapes:
      - {view: 96, window: 160, batch: 36}
      - {view: 128, window: 192, batch: 24}
      - {view: 160, window: 320, batch: 12}
      - {view: 128, window: 192, batch: 24}
      - {view: 128, window: 256, batch: 18}
      - {view: 256, window: 320, batch: 8}
losses:
  token_contrastive: 1.0
  view_contrastive: 0.4
  score_ranking: 0.15
  weight_regularization: 0.03
  heatmap_contrastive: 0.15
  fused: 0.15
optimizer:
  name: muon
  learning_rate: 1.5e-3
  weight_decay: 0.1
  schedule: linear
  warmup_steps: 200
  decay_start_fraction: 0.1
validation: {every: 2000, batches: 32, shape: {view: 128, window: 256, batch: 32}}
save_every: 1000
