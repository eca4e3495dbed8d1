"""The starting legend: the ten classes mapped at Vust Heath, Denmark."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple


class Entry(NamedTuple):
    name: str
    latin: str = ""
    common: str = ""
    colour: str = ""
    code: int = -1  # what maps store for it; negative where none is fixed

    @property
    def title(self) -> str:
        """What a reader is shown: 'Marram grass (Ammophila arenaria)', and not 'amm'."""
        if self.common and self.latin and self.common != self.latin:
            return f"{self.common} ({self.latin})"
        return self.common or self.latin or self.name


def titles_of(entries: Sequence[Entry]) -> list[str]:
    """Classes that would share a title are told apart by their names."""
    titles = [entry.title for entry in entries]
    return [
        f"{title} [{entry.name}]" if titles.count(title) > 1 and title != entry.name else title
        for entry, title in zip(entries, titles)
    ]


HEATH = (
    Entry("amm", "Ammophila arenaria", "Marram grass", "#d9c86a"),
    Entry("calluna", "Calluna vulgaris", "Heather", "#9b4f96"),
    Entry("empetrum", "Empetrum nigrum", "Crowberry", "#3b4a8c"),
    Entry("grass", "Poaceae", "Grasses", "#8fc75a"),
    Entry("lichens", "Lichenes", "Lichens", "#b9d6d2"),
    Entry("myrica", "Myrica gale", "Bog myrtle", "#b5651d"),
    Entry("nonveg", "", "Bare ground", "#f2e8d5"),
    Entry("rosa_rugosa", "Rosa rugosa", "Japanese rose", "#e6194b"),
    Entry("salix", "Salix", "Willow", "#3fa7a3"),
    Entry("trees", "", "Trees", "#1e5631"),
)
