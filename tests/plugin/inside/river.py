"""A real flight, from the Toolbox to the canvas."""

from dialogs import train_then_classify
from tools import GIVEN


def check_train_and_classify_end_with_the_map_on_the_canvas():
    train_then_classify(GIVEN["image"], GIVEN["labels"])
