import json

import numpy as np
import pytest
import rasterio
import rasterio.features
import shapely
from support import UTM, mapped, metres, read, read_features, sources, write_features
from torch_geometric.loader import DataLoader

from engine import api
from engine.errors import CallunaError
from engine.geo.grid import reproject
from engine.geo.vectors.features import read_legend
from engine.graphs import BUILDERS, NODE_FEATURES
from engine.graphs.sets import load_graphs
from engine.models.card import read_card


def true_classes(scene, shape):
    with rasterio.open(scene.truth) as truth:
        inside = rasterio.features.geometry_mask([shape], truth.shape, truth.transform, invert=True)
        names = np.array([None, *truth.tags(1).values()])
        return names[truth.read(1)[inside]]


def test_a_label_layer_starts_with_the_heath_and_only_ever_grows(heath, tmp_path):
    out = tmp_path / "labels.gpkg"
    assert len(api.annotate(image=heath.image, out=out)["classes"]) == 10
    assert read_legend(out)[1][:3] == ("calluna", "Calluna vulgaris", "Heather")
    assert list(read_features(out)[1]) == ["class", "observer", "notes", "origin", "date"]
    count = api.import_labels(image=heath.image, labels=heath.labels, out=out)["imported"]
    assert api.annotate(classes=['Pond, Calluna, "Sand, wet"'], out=out)["classes"][10:] == [
        "Pond",
        "Sand, wet",
    ]
    assert len(read_features(out)[0]) == count == len(read_features(heath.labels)[0])


def test_another_file_is_never_replaced_by_a_label_layer(heath, tmp_path):
    other = write_features(tmp_path / "mine.gpkg", [metres(0, 0, 1, 1)], {"class": ["a"]})
    before = other.read_bytes()
    with pytest.raises(CallunaError, match="left alone"):
        api.annotate(image=heath.image, out=other)
    assert other.read_bytes() == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.slow
def test_a_legend_from_a_spreadsheet_colours_the_map(encoding, cube, tmp_path):
    names = ["Revling på klit", "Hedelyng", "Græs", "Sø", "Rød svingel"]
    rows = [f"{name};;#00000{at}" for at, name in enumerate(names)]
    (tmp_path / "legend.csv").write_text(
        "\n".join(["Arter 2026;;", ";;", "Class;Latin;Colour", *rows]), encoding
    )
    pairs = zip(["empetrum", "calluna", "grass", "nonveg", "salix"], names, strict=True)
    (tmp_path / "rename.csv").write_text("from;to\n" + "\n".join(map(";".join, pairs)), encoding)
    labels = tmp_path / "labels.gpkg"
    assert (
        api.annotate(image=cube.image, legend=tmp_path / "legend.csv", out=labels)["classes"]
        == names
    )
    api.import_labels(
        image=cube.image, labels=cube.labels, rename=tmp_path / "rename.csv", out=labels
    )
    api.train(image=cube.image, labels=labels, epochs=1, out=tmp_path / "m.calluna")
    legend = read_card(tmp_path / "m.calluna").legend
    assert dict(zip(legend.names, legend.colours, strict=True)) == {
        name: f"#00000{at}" for at, name in enumerate(names)
    }


def test_field_points_are_imported_merged_and_dropped_by_a_table(cube, tmp_path):
    lon, lat = shapely.get_coordinates(
        reproject(np.array([metres(20, 20, 21, 21).centroid]), UTM, "EPSG:4326")
    )[0]
    rows = [
        f"{lat},{lon},{name},{date}"
        for name, date in [("Lyng", "2026-06-03"), ("ling", "01/02/2026"), ("?", "")]
    ]
    (tmp_path / "points.csv").write_text("\n".join(["lat,lon,art,date", *rows]))
    (tmp_path / "rename.csv").write_text("from,to\nlyng,calluna\nLing,calluna\n?,\n")
    options = {"class_field": "art", "rename": tmp_path / "rename.csv", "radius": 2}
    api.import_labels(
        image=cube.image, labels=tmp_path / "points.csv", out=tmp_path / "l.gpkg", **options
    )
    shapes, fields = read_features(tmp_path / "l.gpkg")
    assert fields["class"].tolist() == ["calluna"] * 2
    assert shapely.area(shapes) == pytest.approx([4 * np.pi] * 2, rel=2e-3)
    assert fields["date"].astype(str).tolist() == ["2026-06-03", "NaT"]
    assert fields["notes"][1] == "Date: 01/02/2026"


@pytest.mark.parametrize("name", ["heath", "cube"])
def test_outlines_are_pure_and_much_larger_than_a_dot(name, request, tmp_path):
    scene = request.getfixturevalue(name)
    drawn, fields = read_features(scene.reference)
    points = write_features(tmp_path / "points.gpkg", shapely.centroid(drawn), fields)
    api.outline(**sources(scene), points=points, out=tmp_path / "l.gpkg")
    shapes, found = read_features(tmp_path / "l.gpkg")
    assert set(found["origin"]) == {"outlined"}
    assert (
        np.mean(
            [
                (true_classes(scene, s) == c).mean()
                for s, c in zip(shapes, found["class"], strict=True)
            ]
        )
        > 0.95
    )
    assert np.median(shapely.area(shapes) / shapely.area(drawn)) > 2


def test_each_problem_names_its_feature(cube, tmp_path):
    drawn, fields = read_features(cube.labels)
    shapes, names = list(drawn), fields["class"].tolist()
    clean = api.check_labels(**sources(cube), labels=cube.labels, out=tmp_path / "p.gpkg")
    assert set(clean["counts"]) <= {"thin class"}
    names[0], names[-1] = "nonveg", "sallix"
    spare = read_features(cube.reference)[0]
    x, y = spare[0].centroid.coords[0]
    planted = {
        "overlap": (drawn[8].buffer(-1), "grass"),
        "invalid": (shapely.Polygon([(x, y), (x + 3, y + 3), (x + 3, y), (x, y + 3)]), "calluna"),
        "off the image": (metres(900, 0, 905, 5), "grass"),
        "empty": (spare[1], None),
    }
    shapes += [shape for shape, _ in planted.values()]
    names += [name for _, name in planted.values()]
    labels = write_features(tmp_path / "l.gpkg", shapes, {"class": names})
    problems = api.check_labels(**sources(cube), labels=labels, out=tmp_path / "p.gpkg")["problems"]
    found, last = {(p["problem"], p["feature"]) for p in problems}, len(drawn)
    expected = {
        ("disputed", 1),
        ("spelling", last),
        ("thin class", last),
        ("overlap", 9),
        ("invalid", last + 2),
        ("off the image", last + 3),
        ("empty", last + 4),
    }
    assert expected <= found
    fixes = {p["problem"]: p["fix"] for p in reversed(problems)}
    assert (fixes["spelling"], fixes["thin class"]) == ("Make it 'salix'", "")
    assert fixes["disputed"] == f"Make it '{fields['class'][0]}'"
    assert all(" m apart" in p["message"] for p in problems if p["problem"] == "thin class")
    assert len(read_features(tmp_path / "p.gpkg")[0]) == len(problems)


@pytest.mark.parametrize("name", ["heath", "cube"])
def test_suggestions_are_new_spread_out_and_varied(name, request, tmp_path):
    scene = request.getfixturevalue(name)
    drawn, fields = read_features(scene.labels)
    known = np.unique(fields["class"], return_index=True)[1]  # one label for each class
    labels = write_features(tmp_path / "l.gpkg", drawn[known], {"class": fields["class"][known]})
    api.suggest(**sources(scene), labels=labels, count=12, out=tmp_path / "s.gpkg")
    shapes, found = read_features(tmp_path / "s.gpkg")
    assert found["origin"].tolist() == ["suggested"] * 12
    assert (
        shapely.intersection(shapely.union_all(shapes), shapely.union_all(drawn[known])).area < 0.01
    )
    assert (
        shapely.union_all(shapes).convex_hull.area > 0.3 * shapely.union_all(drawn).convex_hull.area
    )
    assert len(set(found["class"])) >= 4
    with rasterio.open(scene.image) as image:
        assert shapely.box(*image.bounds).exterior.distance(shapes).min() > image.res[0]
    assert np.mean([len(set(true_classes(scene, shape))) == 1 for shape in shapes]) > 0.7
    # The places are chosen for being torn between two classes, so either may be the true one.
    proposed = zip(shapes, found["class"], found["notes"], strict=True)
    assert np.mean([bool({a, b[3:]} & set(true_classes(scene, s))) for s, a, b in proposed]) > 0.7


def test_chips_hold_the_images_own_pixels_and_train(heath, tmp_path):
    folder = tmp_path / "chips"
    count = api.chips(image=heath.image, labels=heath.labels, size=40, out=folder)["chips"]
    header, *rows = (
        line.split(",") for line in (folder / "index.csv").read_text("utf-8-sig").splitlines()
    )
    first = dict(zip(header, rows[0], strict=True))
    row, column = int(first["row"]), int(first["column"])
    assert count == len(rows) == len(list(folder.glob("*/*.tif")))
    assert first["path"].startswith(first["class"])
    assert np.array_equal(
        read(folder / first["path"]),
        read(heath.image)[:, row - 20 : row + 20, column - 20 : column + 20],
    )
    with pytest.raises(CallunaError, match="not empty"):
        api.chips(image=heath.image, labels=heath.labels, out=folder)


@pytest.mark.parametrize("kind", BUILDERS)
@pytest.mark.slow
def test_a_graph_set_lies_on_the_image_and_loads(kind, heath, tmp_path):
    folder = tmp_path / "set"
    result = api.graphs(image=heath.image, labels=heath.labels, graph=kind, size=40, out=folder)
    batch = next(iter(DataLoader(list(load_graphs(folder)), batch_size=999)))
    assert batch.x.shape == (result["nodes"], NODE_FEATURES[kind])
    assert batch.validate()
    assert len(batch.y) == len(json.loads((folder / "graphs.json").read_text())["chips"])
    nodes = read_features(folder / "graphs.gpkg", "nodes")[0]
    assert shapely.contains(
        shapely.union_all(read_features(heath.labels)[0]).buffer(0.4), nodes
    ).all()


@pytest.mark.slow
def test_a_graph_set_trains_and_maps_with_its_own_kind_of_graph(heath, tmp_path):
    folder, kind = tmp_path / "set", "grid"
    api.graphs(image=heath.image, labels=heath.labels, graph=kind, size=40, out=folder)
    trained = api.train(
        chips=folder, backbone="resnet18.a1_in1k", epochs=10, out=tmp_path / "m.calluna"
    )
    assert read_card(tmp_path / "m.calluna").config["graph"] == kind
    found = mapped(
        trained["model_file"], tmp_path, image=heath.image, extent="500000,6329992,500008,6330000"
    )
    assert (found == read(heath.truth)[4:400:8, 4:400:8]).mean() > 0.75
