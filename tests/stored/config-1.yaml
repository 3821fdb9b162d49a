seed_everything: 0
trainer:
  max_epochs: 1
  enable_progress_bar: false
model:
  class_path: filterbank.training.FitBank
  init_args:
    sample_rate: 16000
    loss: p_norm
    p: 2.0
    reduction: mean
    events_per_second: 1000.0
    norm: energy
    n_filters: 2
    f_min: 500.0
    f_max: 2000.0
    center_freq: null
    order: 4.0
    bandwidth: null
    gain: 1.0
    phase: 0.0
    carrier: true
    kernel_size: null
    samples_per_period: null
    trainable: true
    engine: auto
    learning_rates: null
data:
  class_path: filterbank.training.SyntheticEvents
  init_args:
    hidden:
      order:
      - 3.0
      - 5.0
    length: 1000
    density: 0.01
    snr_db: 30.0
    n_train: 16
    n_val: 2
    batch_size: 8
    num_workers: 0
bank: null
run:
  patience: 8
  save_every_n_steps: 1000
optimizer:
  class_path: torch.optim.Adam
  init_args:
    lr: 0.02
    betas:
    - 0.9
    - 0.999
    eps: 1.0e-08
    weight_decay: 0.0
    amsgrad: false
    foreach: null
    maximize: false
    capturable: false
    differentiable: false
    fused: null
    decoupled_weight_decay: false
lr_scheduler: null
