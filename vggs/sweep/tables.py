"""A sweep's outcomes as CSV and Markdown."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

from vggs.sweep.paper import Published
from vggs.sweep.plan import Outcome, Trial
from vggs.utils.files import write_text

Cell = str | float | None
Table = list[list[Cell]]
"""The first row is the heading."""


def write_tables(
    output: Path, trials: Sequence[Trial], outcomes: Sequence[Outcome], published: Published | None = None
) -> str:
    """Write sweep.md and sweep_{runs,scenes,variants}.csv, and return the Markdown.

    A mean is left empty unless every run under it has that figure, so a failure never flatters a row.
    """
    metrics = list(dict.fromkeys(name for outcome in outcomes for name in outcome.figures))
    by_run: Table = [["variant", "scene", "seed", *metrics, "error"]]
    of_scene: dict[tuple[str, str], list[Outcome]] = {}
    of_variant: dict[str, list[Outcome]] = {}
    for trial, outcome in zip(trials, outcomes, strict=True):
        figures = map(outcome.figures.get, metrics)
        by_run.append([trial.variant, trial.scene, trial.settings.model.seed, *figures, outcome.error])
        of_scene.setdefault((trial.variant, trial.scene), []).append(outcome)
        of_variant.setdefault(trial.variant, []).append(outcome)

    by_scene: Table = [["variant", "scene", *metrics]]
    with_spread: Table = [by_scene[0]]
    for names, group in of_scene.items():
        by_scene.append([*names, *(_mean(group, metric) for metric in metrics)])
        with_spread.append([*names, *(_mean_and_spread(group, metric) for metric in metrics)])

    by_variant: Table = [["variant", "runs", "failed", *metrics]]
    for variant, group in of_variant.items():
        failed = sum(bool(outcome.error) for outcome in group)
        by_variant.append([variant, len(group), failed, *(_mean(group, metric) for metric in metrics)])
    if published:
        by_variant[0].append(f"the paper's {published.metric}")
        for row, settings in zip(
            by_variant[1:], {trial.variant: trial.settings for trial in trials}.values(), strict=True
        ):
            row.append(published.figure_for(settings))

    sections = [
        "## Means over scenes and seeds",
        _markdown(by_variant),
        *([published.note] if published else []),
    ]
    sections += ["## Each scene (± the standard deviation over seeds)", _markdown(with_spread)]
    if failures := [[*row[:3], row[-1]] for row in by_run[1:] if row[-1]]:
        sections += ["## Failed runs", _markdown([["variant", "scene", "seed", "error"], *failures])]
    warnings: Table = [
        [str(trial), text]
        for trial, outcome in zip(trials, outcomes, strict=True)
        for text in outcome.warnings
    ]
    if warnings:
        sections += ["## Warnings", _markdown([["run", "warning"], *warnings])]
    markdown = "\n\n".join(sections) + "\n"
    write_text(output / "sweep.md", markdown)
    for name, table in {"runs": by_run, "scenes": by_scene, "variants": by_variant}.items():
        write_text(output / f"sweep_{name}.csv", _csv(table))
    return markdown


def _values(group: Sequence[Outcome], metric: str) -> list[float]:
    complete = all(metric in outcome.figures for outcome in group)
    return [outcome.figures[metric] for outcome in group] if complete else []


def _mean(group: Sequence[Outcome], metric: str) -> float | None:
    values = _values(group, metric)
    return fmean(values) if values else None


def _mean_and_spread(group: Sequence[Outcome], metric: str) -> Cell:
    values = _values(group, metric)
    return (
        f"{_round(fmean(values))} ± {_round(stdev(values), 2)}" if len(values) > 1 else _mean(group, metric)
    )


def _round(number: float, digits: int = 4) -> str:
    return f"{number:.0f}" if abs(number) >= 10 ** (digits - 1) else f"{number:.{digits}g}"


def _markdown(table: Table) -> str:
    cells = [[_markdown_cell(cell) for cell in row] for row in table]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in cells)


def _markdown_cell(cell: Cell) -> str:
    if not isinstance(cell, str):
        return "" if cell is None else _round(cell)
    # An underscore between letters or digits is no markup, and setting names are full of them.
    return re.sub(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(cell.split()))


def _csv(table: Table) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerows([map(_spreadsheet_cell, row) for row in table])
    return text.getvalue()


def _spreadsheet_cell(cell: Cell) -> Cell:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    return "'" + cell if isinstance(cell, str) and re.match(r"\s*[-=+@]|[\t\r]", cell) else cell
