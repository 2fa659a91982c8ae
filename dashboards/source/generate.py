"""Writes the dashboards' JSON or, with --check, fails unless the files are what it would write."""

import argparse
import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import dashboard as model

import fleet
import panels
import vm

FOLDER = Path(__file__).resolve().parent.parent / "grafana"


def variable(name: str, series: str, *, is_multiple: bool) -> dashboard.QueryVariable:
    built = dashboard.QueryVariable(name).label(name.title()).datasource(panels.SOURCE)
    built.query(f"label_values({series}, {name})").sort(model.VariableSort.ALPHABETICAL_ASC)
    built.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED)
    if is_multiple:
        built.multi(True).include_all(True)
        built.current(model.VariableOption(selected=True, text="All", value="$__all"))
    return built


def build(
    name: str, matchers: str, rows: Mapping[str, Sequence[panels.Graph | panels.Stat]], collapsed: set[str]
) -> dashboard.Dashboard:
    job_matcher = matchers.partition(",")[0]
    is_multiple = "=~" in job_matcher
    link = dashboard.DashboardLink("cvmtune").type(model.DashboardLinkType.DASHBOARDS)
    built = (
        dashboard.Dashboard(f"cvmtune: {name}")
        .uid(f"cvmtune-{name.lower()}")
        .tags(["cvmtune"])
        .time("now-24h", "now")
        .refresh("1m")
        .tooltip(model.DashboardCursorSync.CROSSHAIR)
        .link(link.tags(["cvmtune"]).keep_time(True))
        .with_variable(dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(variable("job", "cvmtune_build_info", is_multiple=is_multiple))
        # From `up`, so that a daemon that never answered is among them.
        .with_variable(variable("instance", f"up{{{job_matcher}}}", is_multiple=is_multiple))
    )
    ids = itertools.count(1)
    for title, row in rows.items():
        heading = dashboard.Row(title).id(next(ids))
        members = [panels.build(panel, matchers, next(ids)) for panel in row]
        if title in collapsed:
            for member in members:
                heading.with_panel(member)
            built.with_row(heading.collapsed(True))
        else:
            built.with_row(heading)
            for member in members:
                built.with_panel(member)
    return built


def render() -> dict[Path, str]:
    one = build("VM", vm.MATCHERS, vm.ROWS, vm.COLLAPSED)
    for name, promql in vm.MARKS.items():
        mark = dashboard.AnnotationQuery().name(name).datasource(panels.SOURCE).enable(True)
        one.annotation(mark.icon_color("orange").expr(promql.replace("@", vm.MATCHERS)))
    many = build("fleet", fleet.MATCHERS, fleet.ROWS, fleet.COLLAPSED)
    return {
        FOLDER / name: json.dumps(built.build(), cls=JSONEncoder, indent=1) + "\n"
        for name, built in [("vm.json", one), ("fleet.json", many)]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check = parser.parse_args().check
    for path, text in render().items():
        if not is_check:
            path.write_text(text, encoding="utf-8")
        elif path.read_text(encoding="utf-8") != text:
            parser.exit(1, f"{path} is not what the SDK builds. Run: make dashboards\n")


if __name__ == "__main__":
    main()
