"""Gives each task random numbers of its own, except from generators that were given a seed."""

from __future__ import annotations

import gc
import os
import random
import re
import sys
from pathlib import Path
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
    generators = [item for item in gc.get_objects() if base in type(item).__mro__]
    sources = [getattr(bits._seed_seq, "entropy", None) for bits in generators]
    return [bits for bits, s in zip(generators, sources) if isinstance(s, int) and s in entropy]


def _numpy_was_drawn_from(bits: Any) -> bool:
    return bool(type(bits)(bits._seed_seq).random_raw() != bits.random_raw())


def _torch_was_drawn_from(generator: Any) -> bool:
    unused = type(generator)().manual_seed(generator.initial_seed())
    return bool(unused.get_state().tolist() != generator.get_state().tolist())


class Generators:
    def __init__(self, watch: Watch, state_before: object, own_files: list[str]) -> None:
        shared = random.seed.__self__  # type: ignore[attr-defined]
        torch = getattr(sys.modules.get("torch"), "default_generator", None)
        self._shared_state = random.getstate() if watch.seeded.get(shared) else None
        self._python = [generator for generator, seeded in watch.seeded.items() if not seeded]
        self._numpy = _unseeded_numpy_generators(watch.entropy)
        self._torch = torch if torch and torch.initial_seed() > LARGEST_CHOSEN_SEED else None
        drew = (
            (not self._shared_state and random.getstate() != state_before)
            or any(map(_numpy_was_drawn_from, self._numpy))
            or (self._torch and _torch_was_drawn_from(self._torch))
        )

        # Several installed packages draw a number to label something. A user's module means it.
        sources = b"".join(Path(path).read_bytes() for path in own_files if path.endswith(".py"))
        if watch.made_unique_value or (drew and re.search(b"rand|torch", sources)):
            raise Cold(DREW)
        self.were_used = bool(drew or self._shared_state or b"seed(" in sources)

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
