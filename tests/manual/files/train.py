import torch

torch.distributed.init_process_group("nccl")
model = torch.nn.Linear(8, 8).cuda()
