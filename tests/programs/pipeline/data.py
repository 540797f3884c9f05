from pathlib import Path

import numpy
import torch


class Samples(torch.utils.data.Dataset):
    def __init__(self, folder):
        self.files = sorted(Path(folder).glob("*.txt"))

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        row = torch.from_numpy(numpy.loadtxt(self.files[index], dtype="float32"))
        return row[:2], row[2:]
