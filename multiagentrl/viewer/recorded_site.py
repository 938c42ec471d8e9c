"""The routes of `watch FOLDER`: a run's or a comparison's report as it stands now, and the replays."""

import functools
import json
import threading
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.routing import Route

from multiagentrl import catalog
from multiagentrl.common import limits
from multiagentrl.common.errors import UsageError, require
from multiagentrl.common.settings import Settings
from multiagentrl.launch.experiment_file import read_settings
from multiagentrl.messages.codec import Encoder
from multiagentrl.report.comparison import describe_comparison, is_comparison
from multiagentrl.report.run import RunReport, agent_names, entry_files
from multiagentrl.storage.run_folder import ENTRIES_FOLDER, RANKING_FILE, RunFolder
from multiagentrl.viewer.frame_encoder import FrameEncoder, is_png
from multiagentrl.viewer.panels import runs_only_libraries
from multiagentrl.viewer.redrawing import redraw

_MAX_GAMES = 1000  # to choose from


def run_at(path: Path) -> RunFolder | None:
    """The run or comparison in this folder, or else the newest of those just under it."""
    if RunFolder(path).settings.is_file() or is_comparison(path):
        return RunFolder(path)
    marks = [*path.glob(f"*/{RunFolder(path).settings.name}")]
    marks += [entries for entries in path.glob(f"*/{ENTRIES_FOLDER}") if is_comparison(entries.parent)]
    newest = max(marks, key=lambda file: file.stat().st_mtime_ns, default=None)
    return None if newest is None else RunFolder(newest.parent)


class RecordedSite:
    """Nothing is kept from the start, since the run may not have begun, and another may take its place."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._reports: dict[Path, RunReport] = {}
        self._describe = functools.lru_cache(1)(lambda path, version: describe_comparison(path))
        self._reading, self._drawing, self._closed = threading.Lock(), threading.Lock(), threading.Event()
        self.description = {"mode": "recorded", "title": path.name}
        self.routes = [
            Route("/api/run", self._run),
            Route("/api/replays/{game:int}", self._replay, methods=["GET", "POST"]),  # POST also draws it
            Route("/api/replays/baseline/{game:int}", self._baseline_replay),
            Route("/{run:path}/report.html", lambda own: RedirectResponse(f"/?{urlencode(own.path_params)}")),
        ]

    def close(self) -> None:
        self._closed.set()

    def _folder(self, request: Request) -> RunFolder | None:
        """A report's link leads to a run inside its folder."""
        folder, name = run_at(self._path), request.query_params.get("run")
        if folder is None or not name:
            return folder
        inner = folder.path / name
        is_inside = inner.parent in (folder.path / ENTRIES_FOLDER, folder.path / "earlier")
        require(is_inside and inner.name != "..", f"there is no run {name:.200}")
        return RunFolder(inner)

    def _run(self, request: Request) -> Response:
        if (folder := self._folder(request)) is None:
            wait = f"Waiting for a run to start in {self._path}"
            return JSONResponse({"title": self._path.name, "about": wait, "sections": "", "games": []})
        # Asked first, so that the report is at least as new.
        files = filter(Path.exists, (folder.settings, folder.summary, folder.path / RANKING_FILE))
        version = " ".join(str(file.stat().st_mtime_ns) for file in files)
        with self._reading:
            if not is_comparison(folder.path):
                self._reports = {folder.path: self._reports.get(folder.path) or RunReport(folder)}
                report = self._reports[folder.path].describe()
            else:  # a finished one is read only once, since it has many runs
                report = self._describe(folder.path, object() if folder.status.exists() else version)
        games = folder.recorded_games()[:_MAX_GAMES]
        about = [folder.path.name] * (folder.path != self._path) + [report.about]
        about += ["no games were recorded"] * (folder.summary.exists() and not games)
        replays = {"games": games, "baseline_games": folder.baseline.recorded_games()[:_MAX_GAMES]}
        return JSONResponse(vars(report) | replays | {"about": " · ".join(about), "version": version})

    def _replay(self, request: Request) -> Response:
        game, folder = request.path_params["game"], self._folder(request)
        if folder is None or game not in folder.recorded_games():
            raise UsageError(f"game {game} was not recorded")
        frames, settings = folder.read_replay(game), read_settings(folder.settings)
        is_cut, redrawing = _is_cut(frames), None
        is_bridged = settings.simulator.partition(":")[0] in catalog.BRIDGES
        if is_bridged and not is_cut and all(frame["picture"] is None for frame in frames):
            # Looking at someone's run must not run their code.
            redrawing = "automatic" if runs_only_libraries(settings) else "on request"
        if request.method == "POST":
            require(redrawing, f"game {game} cannot be drawn again")
            with self._drawing:
                for frame, picture in zip(frames, redraw(folder, game, self._closed), strict=False):
                    frame["picture"] = picture
        teams = list(dict.fromkeys(score["team"] for frame in frames for score in frame["scores"]))
        results = folder.read_summary()["test"]["teams"] if folder.summary.exists() else {}
        return _replay_response(
            frames,
            is_cut=is_cut,
            roles=_roles(folder, settings, teams),
            unpaid=[team for team, result in results.items() if result["mean"] is None],
            redrawing=redrawing,
            simulator=settings.simulator,
        )

    def _baseline_replay(self, request: Request) -> Response:
        game, folder = request.path_params["game"], self._folder(request)
        if folder is None or game not in folder.baseline.recorded_games():
            raise UsageError(f"the baseline's game {game} was not recorded")
        frames = folder.baseline.read_replay(game)
        summary = folder.read_summary() if folder.summary.exists() else {}
        agents = summary.get("baseline", {}).get("agents", {})
        roles = [{"team": team, "agent": agent, "training": "the baseline"} for team, agent in agents.items()]
        return _replay_response(frames, is_cut=_is_cut(frames), roles=roles or None)


def _replay_response(frames: list[dict[str, Any]], **about: Any) -> Response:
    content = {"frames": list(map(FrameEncoder().encode, frames)), **about}
    return Response(json.dumps(content, separators=(",", ":")), media_type="application/json")


def _is_cut(frames: list[dict[str, Any]]) -> bool:
    encode = Encoder(exact=False).encode
    size = sum(len(encode(one | {"picture": None} if is_png(one["picture"]) else one)) for one in frames[:-1])
    return len(frames) > limits.REPLAY_FRAMES or size >= limits.REPLAY_BYTES


def _roles(folder: RunFolder, settings: Settings, teams: list[str]) -> list[dict[str, str]]:
    """A replay is named after the first: a tournament's entry, or else a team that has learned."""
    cast = settings.agents, settings.agents_from
    names, entries, saved = agent_names(*cast), entry_files(*cast), folder.policy_files()
    training = {team: f"from {Path(source).name}" for team, source in settings.policies.items()}
    if 0 not in (settings.learn_games, settings.learn_steps):
        training |= {team: "learned in this run" for team in saved if team not in settings.frozen}
    teams = sorted(
        teams, key=lambda team: (team not in entries, team not in training, team in settings.policies)
    )
    return [
        {"team": team, "agent": names.get(team, ""), "training": training.get(team, "")} for team in teams
    ]
