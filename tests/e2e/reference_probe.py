"""The model and data of tests/probe/train.cpp, written again in PyTorch."""

import torch
import torch.nn.functional as F
from torch import nn


def waves(shape, pace):
    count = torch.Size(shape).numel()
    return (torch.arange(count, dtype=torch.float64).square() * pace).sin().float().view(shape)


def samples(count=240, pace=0.37):
    x = waves((count, 8), pace)
    return torch.cat([x, torch.arange(count).unsqueeze(1)], 1), x[:, :3].argmax(1)


class Net(nn.Module):
    def __init__(self, norm=False):
        super().__init__()
        self.first = nn.Linear(8, 16)
        self.tied = self.again = nn.Linear(16, 16)
        self.rare = nn.Linear(16, 16)
        self.head = nn.Linear(16, 3)
        self.never = nn.Linear(2, 2)
        self.norm = nn.BatchNorm1d(16) if norm else nn.Identity()
        self.register_buffer("sum", torch.zeros(()))

    def forward(self, inputs):
        x = self.norm(self.first(inputs[:, :8]).tanh())
        x = self.again(self.tied(x).tanh()).tanh()
        is_rare = inputs[:, 8:] % 50 == 7
        if is_rare.any():
            x = x + is_rare * self.rare(x)
        return self.head(x)

    def loss(self, inputs, targets):
        return F.cross_entropy(self(inputs), targets)
