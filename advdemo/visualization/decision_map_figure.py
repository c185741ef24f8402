"""A decision map as a matplotlib figure."""

import textwrap

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Polygon

from advdemo.analysis.decision_grid import GRID_RADIUS, POINTS_PER_UNIT
from advdemo.visualization.decision_map import AXIS_LABELS, PATH_LABEL, DecisionMap
from advdemo.visualization.figures import encode_figure


@matplotlib.rc_context({"text.parse_math": False})
def render_decision_map_figure(decision_map: DecisionMap) -> bytes:
    """Return a PNG of the map with its legend, the ε outline and the attack's projected path."""
    plane = decision_map.plane
    limit = GRID_RADIUS + 0.5 / POINTS_PER_UNIT
    figure = Figure((9, 6.4), layout="constrained")
    axes = figure.subplots()
    axes.imshow(decision_map.pixels, extent=(-limit, limit, -limit, limit), interpolation="none")
    handles = [
        Patch(fc=np.divide(entry.colour, 255), label=entry.name) for entry in decision_map.legend
    ]
    if label := decision_map.budget_label:
        outline = Polygon(plane.budget_outline, fill=False, ls="--", label=label)
        handles.append(axes.add_patch(outline))
    path_x, path_y = np.transpose(plane.path)
    [path] = axes.plot(path_x, path_y, "k.-", linewidth=0.8, label=PATH_LABEL)
    for name, along in (("x", 0), ("x′", 1)):
        axes.text(along, 0.07, name, ha="center", size=14, weight="bold")
    axes.set(
        xlabel=AXIS_LABELS[0], ylabel=AXIS_LABELS[1], xlim=(-limit, limit), ylim=(-limit, limit)
    )
    axes.legend(handles=[*handles, path], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.suptitle(textwrap.fill(f"{decision_map.summary} {decision_map.warning}", 100))
    return encode_figure(figure)
