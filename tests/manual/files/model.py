import torch


class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x).relu().lgamma().relu()


def build():
    return Net(8, 8), (torch.ones(2, 8),)
