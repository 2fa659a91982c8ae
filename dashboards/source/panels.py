"""The kinds of panel that both dashboards use, made with Grafana's Foundation SDK."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from string import ascii_uppercase

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as styles
from grafana_foundation_sdk.models import dashboard as model

SOURCE = model.DataSourceRef(type_val="prometheus", uid="${datasource}")


@dataclass(frozen=True)
class Panel:
    title: str
    description: str
    unit: str
    why_empty: str
    # From legend to PromQL, in which @ stands for the chosen job and instance.
    queries: Mapping[str, str]
    width: int = 8


@dataclass(frozen=True)
class Graph(Panel):
    """Values over time."""

    has_steps: bool = False


@dataclass(frozen=True)
class Stat(Panel):
    """The values now."""

    width: int = 4
    height: int = 4
    shows: styles.BigValueTextMode = styles.BigValueTextMode.AUTO
    # From a value to its word and colour.
    words: Mapping[int, tuple[str, str]] = field(default_factory=dict)


def build(panel: Graph | Stat, matchers: str, panel_id: int) -> stat.Panel | timeseries.Panel:
    built = _stat(panel) if isinstance(panel, Stat) else _graph(panel)
    built.id(panel_id).title(panel.title).description(panel.description).span(panel.width)
    built.datasource(SOURCE).unit(panel.unit).no_value(panel.why_empty)
    for name, (legend, promql) in zip(ascii_uppercase, panel.queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(name).datasource(SOURCE).legend_format(legend)
        query.expr(promql.replace("@", matchers))
        built.with_target(query.instant() if isinstance(panel, Stat) else query.range())
    return built


def _graph(panel: Graph) -> timeseries.Panel:
    legend = common.VizLegendOptions().show_legend(True).placement(styles.LegendPlacement.BOTTOM)
    built = timeseries.Panel().height(8).axis_soft_min(0)
    built.legend(legend.display_mode(styles.LegendDisplayMode.LIST))
    built.tooltip(common.VizTooltipOptions().mode(styles.TooltipDisplayMode.MULTI))
    if panel.has_steps:
        built.line_interpolation(styles.LineInterpolation.STEP_AFTER)
    return built


def _stat(panel: Stat) -> stat.Panel:
    shows, words = panel.shows, panel.words
    if shows == styles.BigValueTextMode.NAME:
        # The reason for no data takes the value's place, so that place must stay.
        shows, words = styles.BigValueTextMode.VALUE_AND_NAME, {1: ("•", "text")}
    built = stat.Panel().height(panel.height).text_mode(shows)
    built.graph_mode(styles.BigValueGraphMode.NONE)
    built.reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
    # Grafana would otherwise turn any value over 80 red.
    built.color_scheme(dashboard.FieldColor().mode(model.FieldColorModeId.FIXED).fixed_color("text"))
    if words:
        results = {
            str(value): model.ValueMappingResult(text=word, color=colour)
            for value, (word, colour) in words.items()
        }
        built.mappings([model.ValueMap(options=results)])
    return built
