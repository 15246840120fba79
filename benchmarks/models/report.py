"""Turns compare.py's results into the generated part of a page, and a chart."""

import statistics
from collections.abc import Callable, Iterable
from pathlib import Path

import matplotlib
from cases import Result
from matplotlib.figure import Figure
from peers import ON_CPU

BEGIN = "<!-- benchmarks/models/compare.py writes from here -->"
END = "<!-- to here -->"
TITLES = {"tosac": "tosac", **{name: peer.title for name, peer in ON_CPU.items()}}
BASELINE = "xnnpack"


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    headings = list(header)
    lines = [headings, ["---", *["--:"] * (len(headings) - 1)], *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def figure(value: float) -> str:
    """Three significant digits at least, and no exponent."""
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 0.1 else 3}f}"


def difference(error: float) -> str:
    return "equal" if error == 0 else f"{error:.3g}"


class Report:
    def __init__(self, results: Result) -> None:
        self.results = results
        self.models: dict[str, Result] = results["models"]
        self.peers = [
            name for name in TITLES if any(name in model["peers"] for model in self.models.values())
        ]

    def ran(self, model: str) -> dict[str, Result]:
        return {name: figures for name, figures in self.models[model]["peers"].items() if "us" in figures}

    def has_gaps(self) -> bool:
        return any(len(model["peers"]) < len(self.peers) for model in self.models.values())

    def by_model(self, cell: Callable[[str, Result], str]) -> str:
        def row(model: str) -> list[str]:
            ran, tried = self.ran(model), self.models[model]["peers"]
            return [
                model,
                *(cell(model, ran[p]) if p in ran else "fails" if p in tried else "" for p in self.peers),
            ]

        return table(["model", *(TITLES[name] for name in self.peers)], map(row, self.models))

    def time(self, model: str, figures: Result) -> str:
        fastest = min(other["us"] for other in self.ran(model).values())
        return f"**{figure(fastest)}**" if figures["us"] == fastest else figure(figures["us"])

    def lead(self, peer: str, quantized: bool) -> str:
        kind = [self.ran(name) for name, model in self.models.items() if model["quantized"] == quantized]
        ratios = [ran[peer]["us"] / ran["tosac"]["us"] for ran in kind if peer in ran and "tosac" in ran]
        if not ratios or peer == "tosac":
            return ""
        return f"{statistics.geometric_mean(ratios):.2f}x (least {min(ratios):.2f}x)"

    def summary(self) -> str:
        def row(peer: str) -> list[str]:
            ran = {model: self.ran(model)[peer] for model in self.models if peer in self.ran(model)}
            exact = [figures["matches"] for model, figures in ran.items() if self.models[model]["quantized"]]
            version = next((figures["version"] for figures in ran.values()), "")
            tried = sum(peer in model["peers"] for model in self.models.values())
            counts = [f"{len(ran)} of {tried}", f"{sum(exact)} of {len(exact)}"]
            floats = [it["error"] for model, it in ran.items() if not self.models[model]["quantized"]]
            worst = [
                difference(max(floats)) if floats else "",
                figure(max(it["compile_s"] for it in ran.values())) if ran else "",
                f"{max(it['peak_mb'] for it in ran.values()):,.0f}" if ran else "",
            ]
            leads = [self.lead(peer, True), self.lead(peer, False)]
            return [f"{TITLES[peer]} {version}", *leads, *counts, *worst]

        header = [
            "",
            "tosac's lead, quantized",
            "tosac's lead, float",
            "models run",
            "quantized models exact",
            "largest float error",
            "longest load, s",
            "most memory, MB",
        ]
        return table(header, map(row, self.peers))

    def failures(self) -> str:
        reasons: dict[tuple[str, str], list[str]] = {}
        for name, model in self.models.items():
            for peer, figures in model["peers"].items():
                if "failed" in figures:
                    reasons.setdefault((TITLES[peer], figures["failed"].replace("`", "'")), []).append(name)
        lines = [
            f"- {peer}, on {', '.join(models)}: `{why}`" for (peer, why), models in sorted(reasons.items())
        ]
        return "\n".join(lines) or "None."

    def markdown(self, chart: str) -> str:
        sections = [
            f"Measured on {self.results['processor']}, with {self.results['threads']} thread(s).",
            f"![Speed of each peer, relative to XNNPACK]({chart})",
            self.summary(),
            "The time of one run, in microseconds:",
            self.by_model(self.time),
            *(["An empty cell has not been measured."] if self.has_gaps() else []),
        ]
        return "\n\n".join(sections)

    def details(self) -> str:
        sections = [
            "\nLargest difference from the reference, in steps or as a part of the largest float:",
            self.by_model(lambda _, figures: difference(figures["error"])),
            "Processor time to compile or load, in seconds:",
            self.by_model(lambda _, figures: figure(figures["compile_s"])),
            "Peak memory, in MB:",
            self.by_model(lambda _, figures: f"{figures['peak_mb']:,.0f}"),
            "Failures:",
            self.failures(),
        ]
        return "\n\n".join(sections)

    def draw(self, path: Path) -> None:
        """A bar for tosac and a mark for each peer, on the scale of the baseline's speed."""
        models = [model for model in self.models if BASELINE in self.ran(model)]
        chart = Figure(figsize=(9, 1.3 + 0.3 * len(models)), layout="constrained")
        axes = chart.subplots()
        for peer, mark in zip([name for name in self.peers if name != BASELINE], "_xosD^v", strict=False):
            rows = [row for row, model in enumerate(models) if peer in self.ran(model)]
            speeds = [
                self.ran(models[row])[BASELINE]["us"] / self.ran(models[row])[peer]["us"] for row in rows
            ]
            if peer == "tosac":
                bars = axes.barh(rows, speeds, 0.7, color="#b5d4f0", label="tosac")
                axes.bar_label(bars, fmt="%.2fx", padding=6, fontsize=9)
            else:
                axes.plot(speeds, rows, mark, markersize=5, label=TITLES[peer])
        axes.axvline(1, color="black", linewidth=1, label=TITLES[BASELINE])
        axes.set_yticks(range(len(models)), models, fontsize=9)
        axes.set_xlabel(
            f"speed relative to {TITLES[BASELINE]}, {self.results['threads']} thread(s); more is faster"
        )
        axes.margins(x=0.1, y=0.01)
        axes.set_xlim(left=0)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
        chart.legend(loc="outside upper center", ncols=8, frameon=False, fontsize=9, columnspacing=1)
        with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tosac"}):
            chart.savefig(path, metadata={"Date": None, "Creator": None})


def write(results: Result, page: Path) -> str:
    """Replaces the generated part of the page, or appends it. Returns the summary."""
    report, chart = Report(results), page.with_suffix(".svg")
    before, _, rest = (page.read_text() if page.exists() else "").partition(BEGIN)
    after = rest.partition(END)[2] or "\n"
    page.write_text(f"{before}{BEGIN}\n\n{report.markdown(chart.name)}\n\n{END}{after}")
    report.draw(chart)
    return report.summary()
