"""`qfleet sweep` and `report`"""

import argparse
import shlex
from pathlib import Path

from rich.live import Live
from rich.table import Table
from rich.text import Text

from qfleet.core.meters import Timer
from qfleet.deploy.plan.connections import plan_connections
from qfleet.experiments import find_runs
from qfleet.experiments.grid import plan_cells
from qfleet.experiments.suite import standings
from qfleet.experiments.sweep import Job, Sweep

from .display import clock, console, optional_score_text, program_name

_SECONDS_BETWEEN_LINES = 30


def sweep(options: argparse.Namespace) -> int:
    out = options.out or Path("runs", options.file.stem)
    cells = plan_cells(options.file, out, plan_connections(None, options.redis, options.ray))
    grid, timer = Sweep(cells, options.jobs), Timer(_SECONDS_BETWEEN_LINES)
    console.print(f"{len(cells)} cells in {out}, of which {len(grid.in_state('done'))} are done")
    for job in grid.jobs if options.check else grid.in_state("failed"):
        console.print(_line(job))
    if options.check:
        return int(bool(grid.in_state("failed")))

    with Live(console=console, auto_refresh=False, transient=True) as live:

        def show(changed: list[Job]) -> None:
            for job in changed:
                console.print(_line(job))
            if console.is_interactive:
                live.update(_table(grid), refresh=True)
            elif timer.is_due():
                console.print(_summary(grid))

        exit_code = grid.run(show)
    console.print(_summary(grid))
    if grid.in_state("waiting", "stopped", "failed"):
        console.print("The same command carries on with the cells that are not done.")
    else:
        _show_standings(grid)
    console.print(f"To compare them: {program_name()} report {shlex.quote(str(out))}")
    return exit_code


def report(options: argparse.Namespace) -> int:
    runs = find_runs(*options.folders)
    from qfleet.experiments.reports.report import write_report

    files = write_report(runs, options.out)
    console.print(
        f"Wrote {options.out}, from {len(runs)} runs. Its SVG and CSV are also in {files}"
    )
    return 0


def _show_standings(grid: Sweep) -> None:
    for title, rows in standings([(job.cell.launch.settings, job.status) for job in grid.jobs]):
        table = Table("", "IQM", "Median", "Minutes a run", box=None)
        for name, iqm, median, minutes in rows:
            cost = "" if minutes is None else f"{minutes:.1f}"
            table.add_row(Text(name), f"{iqm:.2f}", f"{median:.2f}", cost)
        console.print(title, table)


def _line(job: Job) -> str:
    details = job.error or (
        f"{job.status.steps:,} steps, score {optional_score_text(job.status.score)}"
    )
    return f"{job.state:8} {job.cell.name}" + bool(job.error or job.status.steps) * f": {details}"


def _summary(grid: Sweep) -> str:
    states = "done", "running", "waiting", "stopped", "failed"
    parts = [f"{len(jobs)} {state}" for state in states if (jobs := grid.in_state(state))]
    if grid.in_state("running") and (seconds := grid.seconds_left()) is not None:
        parts.append(f"about {clock(seconds)} left")
    return ", ".join(parts)


def _table(grid: Sweep) -> Table:
    table = Table.grid(padding=(0, 2))
    for job in grid.in_state("running"):
        rate, score = job.status.steps_per_second, optional_score_text(job.status.score)
        table.add_row(
            job.cell.name, f"{job.share_done:4.0%}", f"{rate:,.0f} steps/s", f"score {score}"
        )
    table.add_row(Text(_summary(grid), "bold"))
    return table
