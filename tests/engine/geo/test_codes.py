"""A label layer's legend fixes each class's code for good."""

import shutil
from pathlib import Path

import kinds
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, write_features

from engine import api
from engine.annotation.layer import save_labels
from engine.geo.codes import keeping_used_codes
from engine.geo.heath import Entry
from engine.geo.labels.files import legend_of, read_drawn
from engine.geo.vectors.features import read_legend

NAMES = st.lists(st.sampled_from([*"abcdef", "2", "7"]), unique=True)


def codes(labels, names=None):
    drawn = read_drawn(labels, None)
    legend = legend_of(names or drawn.names.tolist(), [drawn])
    return dict(zip(legend.names, legend.codes, strict=True))


@given(st.lists(NAMES, max_size=6))
def test_no_edit_moves_a_code_or_gives_it_to_another_class(edits):
    stored, owners = [], {}
    for names in edits:
        before = {entry.name: entry.code for entry in stored if entry.name}
        shown = [Entry(name, code=before.get(name, -1)) for name in names]
        stored = keeping_used_codes(shown, stored)
        for entry in (entry for entry in stored if entry.name):
            assert entry.code == before.get(entry.name, entry.code)
            # Only a class that is named by a number may ask for a code that was given up.
            assert owners.setdefault(entry.code, entry.name) == entry.name or entry.name.isdigit()
            owners[entry.code] = entry.name
        assert len({entry.code for entry in stored}) == len(stored)


def test_a_code_does_not_depend_on_which_classes_are_labelled(site, tmp_path):
    layer = tmp_path / "labels.gpkg"
    api.import_labels(image=site["image"], labels=site["labels"], out=layer)
    first = codes(layer)
    last = max(first, key=first.get)
    assert codes(layer, [last]) == {last: first[last]}
    more = write_features(tmp_path / "more.gpkg", kinds.SHAPES[:1], {"class": ["Aardvark"]})
    api.import_labels(image=site["image"], labels=more, out=layer)
    assert codes(layer) == {**first, "Aardvark": max(first.values()) + 1}


def test_a_layer_of_format_1_is_numbered_in_its_legends_order_and_stays_so(site, tmp_path):
    (released,) = (p for p in ROOT.glob("tests/released/format-1*/*.gpkg") if read_legend(p))
    layer = Path(shutil.copy(released, tmp_path))
    before = {entry.name: entry.code for entry in read_legend(layer)}
    assert list(before.values()) == list(range(1, len(before) + 1))
    save_labels(layer, None, [Entry("Aardvark")])
    after = {entry.name: entry.code for entry in read_legend(layer)}
    assert after == {**before, "Aardvark": len(before) + 1}
