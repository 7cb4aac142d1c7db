# The paper's recipe: the heatmap of LCAM, neck and head. Pass a VMamba-T with --backbone. See docs/training.md.
preset: cmin-t
block: vss  # or resnet, vit, localvim
position_encoding: radial
init: random
seed: 0
steps: 16875  # 30 epochs of 4,500 pairs
held_out: [naip/chico_*, sztaki/archieve_*, korea/04_*, korea/11_*, swissimage/684*]
crop: random_scale
phases:
  - until: 1.0
    shapes:
      - {view: 128, window: 384, batch: 8}
losses: {heatmap_bce: 1.0, consistency: 0.3}
optimizer:
  name: adamw
  learning_rate: 1.5e-4
  weight_decay: 5.0e-4
  schedule: cosine
validation: {every: 562, batches: 32, shape: {view: 128, window: 384, batch: 8}}
