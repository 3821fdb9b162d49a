# The three-channel model that this package grew from: binary events, (batch, 3, 1000), drive one gamma envelope each,
# a t^(l-1) exp(-2 pi (24.7 + 0.108 f) t), through the masked diagonal weight. Gain a and order l are trained.
model:
  init_args:
    sample_rate: 16000
    center_freq: [125, 250, 500]
    bandwidth: [38.2, 51.7, 78.7]  # 24.7 + 0.108 f
    carrier: false
    samples_per_period: 32
    kernel_size: 511
    norm: energy  # Unnormalised, the channels lie over 100 dB apart and no fit converges.
    trainable: [gain, order]
    engine: masked
    loss: p_norm
    p: 2
    reduction: mean  # or sum
data:
  class_path: filterbank.training.SyntheticEvents
  init_args:
    hidden: {gain: [0.7, 1.3, 1.8], order: [3.0, 4.6, 5.2]}
    length: 1000
optimizer:
  class_path: torch.optim.RAdam
  init_args: {lr: 0.01, weight_decay: 1e-5}
lr_scheduler:
  class_path: torch.optim.lr_scheduler.MultiStepLR
  init_args: {milestones: [20, 26], gamma: 0.2}
trainer:
  max_epochs: 30
