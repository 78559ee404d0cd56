"""The parts from which the tests of dormant writes put their projects together."""

from judged import lay_out

import gradlint

GATE = """
import torch
from torch import nn

class Gate(nn.Module):
    def __init__(self, doubled=True):
        super().__init__()
        self.linear, self.doubled = nn.Linear(3, 3), doubled

    def forward(self, x, cache=None):
        y = self.linear(x).sigmoid()
        if cache is not None:
            self.remember(y)
        return y

    def remember(self, y):
        y.mul_(2){mark}
"""
HEAD = "import torch\nfrom gate import Gate\nmodel, x = Gate(), torch.ones(2, 3)\n"
TRAINER = "import torch\ntorch.nn.Linear(3, 3)(torch.ones(3)).sum().backward()\n"
UNIT = "def unit(rows):\n    rows /= rows.norm(dim=1, keepdim=True)\n    return rows\n"
FITTED = """
import lightning
class Task(lightning.LightningModule):
    def training_step(self, batch):
        return self.net(batch).sum()
lightning.Trainer().fit(Task())
"""


def codes(folder, files):
    lay_out(folder, files)
    options = gradlint.Options(extend_select=["GL903"])
    return [each.code for each in gradlint.check_path(folder, options) if each.code != "GL001"]
