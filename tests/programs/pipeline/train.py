import argparse
import json
from pathlib import Path

import torch
from data import Samples
from net.model import build

parser = argparse.ArgumentParser()
parser.add_argument("--config", type=Path)
config = parser.parse_args().config
torch.manual_seed(0)
model = build()
optimizer = torch.optim.SGD(model.parameters(), **json.loads(config.read_text()))
for x, y in torch.utils.data.DataLoader(Samples("samples/train"), 4, num_workers=1):
    optimizer.zero_grad()
    (model(x) - y).square().mean().backward()
    optimizer.step()
Path("models").mkdir(exist_ok=True)
torch.save(model.state_dict(), f"models/{config.stem}.pt")
with open("history.log", "a") as history:
    print("train", config.stem, file=history)
