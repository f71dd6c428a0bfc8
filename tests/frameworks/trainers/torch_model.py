"""A model with all that makes sharding awkward: odd sizes, tied and frozen weights, buffers."""

import torch
import torch.distributed as dist
from torch import nn


class Model(nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.words, narrow, wide = 29 * scale, 11 * scale, 27 * scale
        self.embed = nn.Embedding(self.words, narrow)
        self.up = nn.Linear(narrow, wide)
        self.frozen = nn.Linear(wide, narrow).requires_grad_(False)
        self.gain = nn.Parameter(torch.ones(1))  # fewer elements than ranks
        self.head = nn.Linear(narrow, self.words)
        self.head.weight = self.embed.weight
        self.register_buffer("shift", torch.randn(narrow))
        self.register_buffer("calls", torch.tensor(0))

    def forward(self, words):
        self.calls += 1
        hidden = self.frozen(self.up(self.embed(words)).tanh()) * self.gain
        logits = self.head(hidden + self.shift.to(hidden.dtype))
        return nn.functional.cross_entropy(logits.float(), words.roll(1))

    def batch(self, step):
        generator = torch.Generator().manual_seed(100 * step + dist.get_rank())
        return torch.randint(self.words, (64,), generator=generator)

    def parameter_groups(self):
        trained = [weight for weight in self.parameters() if weight.requires_grad]
        return [
            {"params": [weight for weight in trained if weight.ndim > 1], "weight_decay": 0.1},
            {"params": [weight for weight in trained if weight.ndim == 1], "weight_decay": 0.0},
        ]


def join_group(rank, count, meeting_file):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{meeting_file}", rank=rank, world_size=count)
