"""The starting legend: the ten classes mapped at Vust Heath, Denmark."""

from typing import NamedTuple


class Entry(NamedTuple):
    name: str
    latin: str = ""
    common: str = ""
    colour: str = ""
    code: int = -1  # what maps store for it; negative where none is fixed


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
