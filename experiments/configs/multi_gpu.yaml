# Lay this over any task's config to use every GPU of one machine. batch_size counts items per GPU.
trainer:
  accelerator: gpu
  devices: -1
  strategy: ddp
data:
  init_args:
    num_workers: 4
