"""`report.html`: one self-contained page for a run or a comparison."""

from pathlib import Path

from multiagentrl.common.errors import UsageError, require
from multiagentrl.report.comparison import describe_comparison, is_comparison
from multiagentrl.report.markup import Html, tag
from multiagentrl.report.run import RunReport
from multiagentrl.storage.files import write_whole
from multiagentrl.storage.run_folder import ENTRIES_FOLDER, RANKING_FILE, RunFolder

THEME = Path(__file__).with_name("theme.css")
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


def write_report(folder: Path) -> Path:
    """Write the report of a run, finished or not, or of a comparison."""
    run = RunFolder(folder)
    require(
        is_comparison(folder) or run.settings.is_file(),
        f"{folder} is not the folder of a run or a comparison: "
        f"it has no {run.settings.name} and no {RANKING_FILE}",
    )
    try:
        content = describe_comparison(folder) if is_comparison(folder) else RunReport(run).describe()
    except OSError as error:
        raise UsageError(f"cannot read {error.filename}: {error.strerror}") from None
    head = tag(
        "head",
        Html('<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'),
        Html(f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'),
        Html('<link rel="icon" href="data:,">'),
        tag("title", f"{content.title} · {folder.resolve().name}"),
        tag("style", Html(THEME.read_text(encoding="utf-8"))),
    )
    heading = (tag("h1", content.title), tag("p", content.about), tag("span.brand", "multiagentrl"))
    home = folder.resolve().parent
    is_entry = home.name == ENTRIES_FOLDER and home.with_name(RANKING_FILE).exists()
    back = tag("nav", tag("a", "← Ranking", href="../../report.html")) if is_entry else None
    body = tag("body.narrow", tag("header.masthead", back, heading), tag("main.sections", content.sections))
    page = tag("html", head, body, lang="en")
    write_whole(run.report, f"<!doctype html>\n{page}\n".encode(errors="replace"))
    return run.report
