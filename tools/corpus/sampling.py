"""A pytest plugin that keeps a seeded sample of CORPUS_SAMPLE tests."""

import os
import random
from typing import Any


def pytest_collection_modifyitems(items: list[Any]) -> None:
    count = int(os.environ["CORPUS_SAMPLE"])
    if 0 < count < len(items):
        items[:] = [items[at] for at in sorted(random.Random(0).sample(range(len(items)), count))]
