"""Gives each task random numbers of its own, except from generators that were given a seed."""

from __future__ import annotations

import gc
import os
import random
import sys
from typing import Any

from . import Cold
from .watch import Watch

DREW = "the preloaded modules draw unseeded random numbers, which every task would share"

# PyTorch seeds itself with 53 or 64 random bits; people choose small numbers.
LARGEST_CHOSEN_SEED = 2**32


def _unseeded_numpy_generators(entropy: set[int]) -> list[Any]:
    """NumPy remembers the entropy that each generator was made from."""
    if "numpy.random" not in sys.modules:
        return []
    base = sys.modules["numpy.random"].BitGenerator
    found = []
    for item in gc.get_objects():
        if base in type(item).__mro__:
            source = getattr(item._seed_seq, "entropy", None)
            if isinstance(source, int) and source in entropy:
                if type(item)(item._seed_seq).random_raw() != item.random_raw():
                    raise Cold(DREW)
                found.append(item)
    return found


def _unseeded_torch_generator() -> Any:
    torch = sys.modules.get("torch")
    generator = getattr(torch, "default_generator", None)
    if not torch or not generator or generator.initial_seed() <= LARGEST_CHOSEN_SEED:
        return None
    unused = torch.Generator().manual_seed(generator.initial_seed())
    if unused.get_state().tolist() != generator.get_state().tolist():
        raise Cold(DREW)
    return generator


class Generators:
    def __init__(self, watch: Watch, state_before: object) -> None:
        shared = random.seed.__self__  # type: ignore[attr-defined]
        self.shared_was_used = random.getstate() != state_before
        chosen = watch.seeded.get(shared, False)
        if watch.made_unique_value or (self.shared_was_used and not chosen):
            raise Cold(DREW)
        self._shared_state = random.getstate() if chosen else None
        self._python = [generator for generator, seeded in watch.seeded.items() if not seeded]
        self._numpy = _unseeded_numpy_generators(watch.entropy)
        self._torch = _unseeded_torch_generator()

    def renew(self) -> None:
        for generator in self._python:
            generator.seed()
        for bits in self._numpy:
            bits.__init__()
        if self._torch:
            self._torch.seed()
        if self._shared_state:  # a fork reseeds this one unasked
            random.setstate(self._shared_state)
        if process := sys.modules.get("multiprocessing.process"):
            process.current_process().authkey = os.urandom(32)
