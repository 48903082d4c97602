"""Naming a model of GPU. `H100` stands for any card that has those words in its name."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache


def model_pattern(model: str) -> str:
    """Write the regular expression that finds a model in a card's name, whole and in any case."""
    return f"(?i)(^|[^a-z0-9]){re.escape(model)}($|[^a-z0-9])"


@lru_cache(1024)
def model_of(card: str, models: tuple[str, ...]) -> str:
    """Say as which one of some models a card counts: the longest that names it, or else none."""
    if card in models:
        return card
    return max((m for m in models if re.search(model_pattern(m), card)), key=len, default="")


def by_model(cards: Mapping[str, int], models: tuple[str, ...]) -> Counter[str]:
    """Add up amounts by the cards' names as amounts of some models. Other cards are left out."""
    found = Counter[str]()
    for card, amount in cards.items():
        if model := model_of(card, models):
            found[model] += amount
    return found
