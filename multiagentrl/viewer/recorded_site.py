"""The routes of `watch RUN_FOLDER`: the report as it stands now, and the replays."""

import json
import threading
from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from multiagentrl.common import limits
from multiagentrl.common.errors import require
from multiagentrl.common.options import parse_agent
from multiagentrl.launch.experiment_file import read_settings
from multiagentrl.messages.codec import Encoder
from multiagentrl.report.run import RunReport
from multiagentrl.storage.run_folder import RunFolder
from multiagentrl.viewer.frame_encoder import FrameEncoder

_MAX_GAMES = 1000  # to choose from


class RecordedSite:
    def __init__(self, folder: Path) -> None:
        self._folder = RunFolder(folder)
        self._report, self._reading = RunReport(self._folder), threading.Lock()
        settings = read_settings(self._folder.settings)
        self.description = {
            "mode": "recorded",
            "title": Path(settings.simulator).name,
            "agents": {team: parse_agent(text)[0] for team, text in settings.agents.items()},
        }
        self.routes = [Route("/api/run", self._run), Route("/api/replays/{game:int}", self._replay)]

    async def close(self) -> None:
        pass

    def _run(self, request: Request) -> Response:
        # Asked first, so that the last answer is complete. The checkpoint goes once all is written.
        is_finished = self._folder.summary.exists() and not self._folder.checkpoint.exists()
        with self._reading:
            report = self._report.describe()
        games = self._folder.recorded_games()[:_MAX_GAMES]
        return JSONResponse(vars(report) | {"is_finished": is_finished, "games": games})

    def _replay(self, request: Request) -> Response:
        game = request.path_params["game"]
        require(game in self._folder.recorded_games(), f"game {game} was not recorded")
        frames, encoder, encode = self._folder.read_replay(game), FrameEncoder(), Encoder(exact=False).encode
        size = sum(len(encode(frame)) for frame in frames[:-1])
        is_cut = len(frames) > limits.REPLAY_FRAMES or size >= limits.REPLAY_BYTES
        content = {"frames": list(map(encoder.encode, frames)), "is_cut": is_cut}
        return Response(json.dumps(content, separators=(",", ":")), media_type="application/json")
