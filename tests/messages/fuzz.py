"""Coverage-guided fuzzing of everything that reads outside bytes. Any other error than ours is a fault.

pip install atheris
python -m tests.messages.fuzz {codec,requests,policy,settings,maze,worlds} -max_total_time=60
"""

import contextlib
import io
import shutil
import sys
import tempfile
import types
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["multiagentrl"]):
    from multiagentrl.common.errors import MultiagentError
    from multiagentrl.controller.manager import ExperimentManager
    from multiagentrl.controller.server import Server
    from multiagentrl.launch.experiment_file import read_settings
    from multiagentrl.launch.hosting import controller_config
    from multiagentrl.messages.codec import Decoder, decode, encode
    from multiagentrl.simulators.pacman.layout import load_layout
    from multiagentrl.simulators.wumpus import files
    from multiagentrl.storage.files import dump
    from multiagentrl.storage.policies import GroupPolicy, SavedPolicy

import numpy as np

from tests.support.wire import message, opening

ONE = np.zeros(1, np.int32)
PLACE = {"team": "agent", "games": ONE, "members": ONE}
CONVERSATION = [
    *opening("sarsa", learn_games=2, test_games=1),
    message("StartGame"),
    message("State", agent_id=0, state=(1, [2.5]), legal_actions=["x"], game=0),
    message("FinishGame", truncated=False, outcome="won"),
    message("StartGames", games=ONE + 1),
    message("States", **PLACE | {"games": ONE + 1}, states=[{1}], legal_actions=np.ones((1, 2), bool)),
    message("Rewards", **PLACE | {"games": ONE + 1}, rewards=ONE),
    message("FinishGames", games=ONE + 1, truncated=ONE > 0),
    message("FinishExperiment"),
]


def main(target, scratch):
    def from_file(read, name):
        def run(data):
            (scratch / name).write_bytes(data)
            read(scratch / name)

        return run

    def requests(data):
        config = controller_config(str(scratch / "runs"), [], single_run=False)
        config.write_report = lambda folder: None
        sent = [encode({"messages": [{}]})]
        port = types.SimpleNamespace(send=lambda route, reply: sent.append(reply), probe=lambda route: True)
        with contextlib.closing(Server(ExperimentManager(config), port, 0)) as controller:
            controller.handle(None, data)
        reply = decode(sent[-1])
        shutil.rmtree(scratch / "runs", ignore_errors=True)
        assert reply["messages"][0].get("code") != "failed", reply

    dump("policy", SavedPolicy("a", [GroupPolicy([], ONE)]).plain(), policy := io.BytesIO())
    read, sample = {
        "codec": (Decoder().decode, encode(CONVERSATION)),
        "requests": (requests, encode({"version": 1, "session": "", "id": 1, "messages": CONVERSATION})),
        "policy": (lambda data: SavedPolicy.read(io.BytesIO(data), ""), policy.getvalue()),
        "settings": (from_file(read_settings, "a.toml"), b'simulator="a"\nfrozen=["b"]\n[agents]\nb="c"'),
        "maze": (from_file(load_layout, "a.lay"), b"%%%%%\n%P.G%\n%o 2%\n%%%%%\n"),
        "worlds": (
            from_file(files.load, "a"),
            b'{"width":2,"height":2,"wumpus":[0,1],"gold":[1,1],"pits":[]}',
        ),
    }[target]

    def attempt(data):
        with contextlib.suppress(MultiagentError):
            read(data)

    (corpus := scratch / "corpus").mkdir()
    (corpus / "sample").write_bytes(sample)
    atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(sys.argv[1], Path(folder))
