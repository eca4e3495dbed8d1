"""What each algorithm opens when it is run from its dialog, in batch mode and in a model."""

import shutil
from pathlib import Path

from calluna.engine.tasks import TASKS
from calluna.plugin import choices
from dialogs import PROJECT, categories, palette, press_run, run_dialog, train_then_classify
from processing.gui.BatchAlgorithmDialog import BatchAlgorithmDialog
from qgis import core, utils
from qgis.core import QgsRasterLayer, QgsVectorLayer
from qgis.PyQt.QtGui import QColor
from tools import GIVEN, WORK, add

REGISTRY = core.QgsApplication.processingRegistry()
NAMES = GIVEN["names"]
TEMPORARY = "TEMPORARY_OUTPUT"
IMAGE, MAP = {"IMAGE": GIVEN["image"]}, {"MAP": GIVEN["map"]}
LABELLED = {**IMAGE, "LABELS": GIVEN["labels"]}
CLASSIFY = {**IMAGE, "MODEL_FILE": GIVEN["model"]}


def legend_of_ramp(layer):
    items = layer.renderer().shader().rasterShaderFunction().colorRampItemList()
    return [item.label for item in items]


def check_train_and_classify_end_with_the_map_on_the_canvas():
    train_then_classify(GIVEN["image"], GIVEN["labels"])


def check_classify_opens_its_three_rasters_with_the_map_on_top():
    outputs = {"OUTPUT": str(WORK / "June.tif"), "CONFIDENCE": TEMPORARY, "UNFAMILIAR": TEMPORARY}
    layers = run_dialog("classify", CLASSIFY | outputs).layers
    assert list(layers) == ["June", "Confidence", "Unfamiliar ground"]
    assert list(palette(layers["June"])) == NAMES
    assert legend_of_ramp(layers["Confidence"]) == ["0", "0.6", "0.8", "1"]
    assert "1: the limit of trust" in legend_of_ramp(layers["Unfamiliar ground"])


def check_each_vector_result_opens_coloured_by_class():
    for algorithm, values, name, classes, count in [
        ("cover", {**MAP, "UNITS": GIVEN["labels"]}, "Cover", NAMES, 9),
        ("patches", {**MAP, "CLASSES": NAMES[1]}, "Patches", NAMES[1:2], 1),
        ("sample", {**MAP, "OUTPUT": str(WORK / "visits.gpkg")}, "visits", NAMES, 30),
        ("importlabels", LABELLED, "Labels", NAMES, 9),
        ("outline", {**IMAGE, "POINTS": GIVEN["points"]}, "Labels", NAMES, 9),
        ("suggest", {**LABELLED, "COUNT": 3}, "Suggestions", NAMES, 3),
    ]:
        layers = run_dialog(algorithm, values).layers
        assert list(layers) == [name], (algorithm, list(layers))
        assert categories(layers[name])[: len(classes)] == classes, algorithm
        assert layers[name].featureCount() >= count, algorithm


def check_problems_open_coloured_by_kind():
    layers = run_dialog("checklabels", {**IMAGE, "LABELS": GIVEN["stray_labels"]}).layers
    found = {problem["problem"] for problem in layers["Problems"].getFeatures()}
    assert found
    assert found <= set(categories(layers["Problems"]))


def check_a_label_layer_opens_with_its_form_and_gains_classes_in_place():
    values = {**IMAGE, "CLASSES": "calluna, <b>x</b>", "OUTPUT": str(WORK / "stands.gpkg")}
    layer = run_dialog("annotate", values).layers["stands"]
    widget = layer.editorWidgetSetup(layer.fields().lookupField("class"))
    choices = [value for choice in widget.config()["map"] for value in choice.values()]
    assert choices == categories(layer) == ["calluna", "<b>x</b>"]
    first = layer.renderer().categories()[0]
    assert first.symbol().color().name() == "#9b4f96"
    assert not run_dialog("annotate", values | {"CLASSES": "pond"}).layers
    assert categories(layer) == ["calluna", "<b>x</b>", "pond"]


def check_an_open_result_keeps_its_name_and_style():
    values = {**MAP, "CLASSES": NAMES[0], "OUTPUT": str(WORK / "work.gpkg")}
    layer = run_dialog("patches", values).layers["work"]
    defined = (numbers := layer.labeling().settings()).dataDefinedProperties()
    assert defined.isActive(core.QgsPalLayerSettings.Property.Priority)
    assert numbers.format().font().bold()
    layer.setName("To clear")
    layer.renderer().updateCategorySymbol(0, core.QgsFillSymbol.createSimple({"color": "red"}))
    assert not run_dialog("patches", values).layers
    first = layer.renderer().categories()[0]
    assert (layer.name(), first.symbol().color()) == ("To clear", QColor("red"))


def check_heights_open():
    values = {**IMAGE, "CLOUD": GIVEN["cloud"], "TERRAIN": TEMPORARY, "SURFACE": TEMPORARY}
    layers = run_dialog("height", values).layers
    whites = {
        name: round(layer.renderer().contrastEnhancement().maximumValue())
        for name, layer in layers.items()
    }
    assert whites == {"Canopy height": 5, "Terrain": 10, "Surface": 15}


def check_graphs_open_as_nodes_over_edges():
    layers = run_dialog("graphs", {**LABELLED, "SIZE": 6, "GRAPH": "grid"}).layers
    shapes = [(name, layer.geometryType().name) for name, layer in layers.items()]
    assert shapes == [("Graph nodes", "Point"), ("Graph edges", "Line")]
    assert [categories(layer) for layer in layers.values()] == [NAMES, NAMES]


def check_an_assessment_is_in_the_results_viewer():
    (report,) = run_dialog("assess", {**MAP, "REFERENCE": GIVEN["labels"]}).reports
    assert NAMES[2] in report.read_text("utf-8")


def check_a_tidied_map_opens_with_its_polygons_and_goes_into_a_report():
    values = {**MAP, "RENAME": f"{NAMES[0]}=Eng", "POLYGONS": TEMPORARY}
    layers = run_dialog("tidy", values).layers
    assert list(layers) == ["Polygons", "Tidied map"]
    assert (
        list(palette(layers["Tidied map"])) == categories(layers["Polygons"]) == ["Eng", *NAMES[1:]]
    )
    (report,) = run_dialog("report", {"MAP": layers["Tidied map"]}).reports
    assert "became Eng" in report.read_text("utf-8")


def check_results_that_are_no_layers_are_named_in_the_log():
    assert NAMES[2] in run_dialog("info", {"MODEL_FILE": GIVEN["model"]}).log
    for algorithm, values, file in [
        ("chips", {**LABELLED, "SIZE": 6}, "index.csv"),
        ("savejob", LABELLED, "job.json"),
    ]:
        outcome = run_dialog(algorithm, values)
        assert Path(outcome.results["OUTPUT"], file).is_file()
        assert outcome.results["OUTPUT"] in outcome.log
        assert not outcome.layers


def check_a_shared_copy_does_not_become_the_last_model():
    run_dialog("share", {"MODEL_FILE": GIVEN["model"], "OUTPUT": str(WORK / "shared.calluna")})
    classify = REGISTRY.createAlgorithmById("calluna:classify")
    assert classify.parameterDefinition("MODEL_FILE").defaultValueForGui() == GIVEN["model"]


def check_files_that_qgis_misreads_work_in_a_dialog():
    for labels, field in [(GIVEN["zip_with_folder"], None), (GIVEN["titled_table"], "field_3")]:
        values = {**IMAGE, "LABELS": labels, "CLASS_FIELD": field}
        assert categories(run_dialog("importlabels", values).layers["Labels"]) == NAMES


def check_no_result_is_taken_for_an_input():
    PROJECT.removeAllMapLayers()
    image, labels = QgsRasterLayer(GIVEN["image"], "z"), QgsVectorLayer(GIVEN["labels"], "z")
    add(image), add(labels)
    run_dialog("classify", CLASSIFY)
    run_dialog("cover", {**MAP, "UNITS": GIVEN["labels"]})
    assert choices.in_project() == (image, None, labels)


def check_nothing_opens_unticked():
    for algorithm, values in [
        ("height", {"CLOUD": GIVEN["cloud"]}),
        ("patches", {**MAP, "CLASSES": NAMES[0]}),
        ("graphs", {**LABELLED, "SIZE": 6, "GRAPH": "grid", "OPEN_LAYERS": False}),
    ]:
        outcome = run_dialog(algorithm, values, ticked=False)
        assert Path(outcome.results["OUTPUT"]).exists()
        assert not outcome.layers, algorithm


def check_a_warning_is_in_the_log():
    labels = add(QgsVectorLayer(GIVEN["stray_labels"], "Stray"))
    log = run_dialog("chips", {**IMAGE, "LABELS": labels, "SIZE": 6}).log
    assert "1 labels of the layer 'Stray' lie outside" in log, log


def run_batch(algorithm, rows, ticked):
    algorithm = REGISTRY.createAlgorithmById(f"calluna:{algorithm}")
    dialog = BatchAlgorithmDialog(algorithm, parent=utils.iface.mainWindow())
    table = dialog.mainWidget()
    table.checkLoadLayersOnCompletion.setChecked(ticked)
    table.load_batch_file_3_40_version(
        {table.ROWS: [{table.PARAMETERS: row, table.OUTPUTS: row} for row in rows]}
    )
    return press_run(dialog)


def check_batch_mode_opens_each_rows_result_if_asked():
    flights = [shutil.copy(GIVEN["image"], str(WORK / f"flight{row}.tif")) for row in range(2)]
    rows = [
        {**CLASSIFY, "IMAGE": flight, "OUTPUT": flight.replace("flight", "map")}
        for flight in flights
    ]
    layers = run_batch("classify", rows, ticked=True).layers
    assert {name: list(palette(layer)) for name, layer in layers.items()} == {
        "map0": NAMES,
        "map1": NAMES,
    }
    row = {**MAP, "CLASSES": NAMES[0], "OUTPUT": str(WORK / "unopened.gpkg")}
    assert not run_batch("patches", [row], ticked=False).layers
    assert QgsVectorLayer(row["OUTPUT"]).featureCount() == 1


def chain(steps, final):
    """`final` names the output of some steps as the model's own."""
    source = core.QgsProcessingModelChildParameterSource
    model = core.QgsProcessingModelAlgorithm("chain")
    for name, values in steps.items():
        child = core.QgsProcessingModelChildAlgorithm(f"calluna:{name}")
        child.setChildId(name)
        for key, value in values.items():
            is_link = isinstance(value, tuple)
            given = source.fromChildOutput(*value) if is_link else source.fromStaticValue(value)
            child.addParameterSources(key, [given])
        if name in final:
            output = core.QgsProcessingModelOutput(final[name], final[name])
            output.setChildId(name)
            output.setChildOutputName("OUTPUT")
            child.setModelOutputs({final[name]: output})
        model.addChildAlgorithm(child)
    model.updateDestinationParameters()
    return model


def check_a_model_opens_its_final_outputs_and_no_others():
    PROJECT.removeAllMapLayers()
    drawn = ("classify", "OUTPUT")
    steps = {
        "train": {**LABELLED, "CLASS_FIELD": "class", "EPOCHS": 2},
        "classify": {**IMAGE, "MODEL_FILE": ("train", "OUTPUT")},
        "cover": {"MAP": drawn, "UNFAMILIAR": ("classify", "UNFAMILIAR")},
        "assess": {"MAP": drawn, "REFERENCE": GIVEN["labels"]},
    }
    final = {"classify": "Vegetation", "cover": "Shares", "assess": "Accuracy"}
    outcome = run_dialog(chain(steps, final), {"accuracy": TEMPORARY})
    assert set(outcome.layers) == {"Vegetation", "Shares"}
    assert list(palette(outcome.layers["Vegetation"])) == NAMES
    assert categories(outcome.layers["Shares"]) == NAMES
    assert [report.is_file() for report in outcome.reports] == [True]
    assert outcome.results["CHILD_RESULTS"]["assess"]["OVERALL_ACCURACY"] > 0.95


def check_every_declared_option_is_a_parameter():
    for task in filter(lambda task: task.group, TASKS):
        algorithm = REGISTRY.algorithmById(f"calluna:{task.name.replace('-', '')}")
        for option in filter(lambda option: not option.headless, task.parameters()):
            key = "OUTPUT" if option.name == "out" else option.name.upper()
            assert algorithm.parameterDefinition(key).description() == option.title
