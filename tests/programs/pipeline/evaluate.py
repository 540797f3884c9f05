import sys

import torch
from data import Samples
from metric import POWER
from net.model import build

model = build()
model.load_state_dict(torch.load(f"models/{sys.argv[1]}.pt"))
print(sum((model(x) - y).abs().pow(POWER).item() for x, y in Samples("samples/test")))
with open("history.log", "a") as history:
    print("evaluate", sys.argv[1], file=history)
