"""Traffic lights on a SUMO network: an agent at each junction chooses its next green phase every 5 seconds.

    pip install ".[deep,sumo]"
    multiagentrl run examples/traffic
    multiagentrl run examples/traffic --set fixed_plan=true --learn-games 0
    multiagentrl run examples/traffic --agents-from examples/traffic/adapter.py --imitate Rule

The second run leaves the lights to the network's own plan. The third starts from the rule "serve the longest
queue", and is compared with it. The figure to watch is `mean_waiting_time`.
"""

import importlib.util
from pathlib import Path

import libsumo as sumo
import numpy as np

from multiagentrl import core

DECISION_SECONDS, YELLOW_SECONDS = 5, 3
SHORT_METRES = 40


class Junction:
    def __init__(self, name):
        self.name = name
        self.approaches = list(map(approach_to, dict.fromkeys(sumo.trafficlight.getControlledLanes(name))))
        plan = [phase.state for phase in sumo.trafficlight.getAllProgramLogics(name)[0].phases]
        self.greens = [signals for signals in plan if "y" not in signals and "g" in signals.lower()]
        self.phase = 0
        lanes = sumo.trafficlight.getControlledLanes(name)  # one for each signal
        self.serves = np.zeros((len(self.greens), len(self.approaches)))
        for phase, signals in enumerate(self.greens):
            served = {lane for lane, signal in zip(lanes, signals, strict=False) if signal in "Gg"}
            self.serves[phase] = [approach[0] in served for approach in self.approaches]

    def start_change(self, phase):
        """Signals that are about to turn red show yellow first."""
        pairs = zip(self.greens[self.phase], self.greens[phase], strict=True)
        signals = "".join("y" if now in "Gg" and then not in "Gg" else now for now, then in pairs)
        sumo.trafficlight.setRedYellowGreenState(self.name, signals)
        self.phase = phase

    def finish_change(self):
        sumo.trafficlight.setRedYellowGreenState(self.name, self.greens[self.phase])

    def state(self):
        """The queue that each phase would serve, the present phase, and the vehicles on each approach."""
        halted = self.totals(sumo.lane.getLastStepHaltingNumber)
        moving = self.totals(sumo.lane.getLastStepVehicleNumber) - halted
        queues, phase = np.sqrt(self.serves @ halted), np.eye(len(self.greens))[self.phase]
        return np.float32([*queues, *phase, *np.sqrt(halted), *np.sqrt(moving)])

    def totals(self, measure):
        return np.array([sum(map(measure, lanes)) for lanes in self.approaches])

    def reward(self):
        return -sum(map(sumo.lane.getLastStepHaltingNumber, set().union(*self.approaches)))


def approach_to(lane):
    """A short lane's queue stands in the lanes that lead to it."""
    if sumo.lane.getLength(lane) > SHORT_METRES:
        return [lane]
    roads = (other for other in sumo.lane.getIDList() if not other.startswith(":"))  # those are in junctions
    return [lane, *(other for other in roads if any(link[0] == lane for link in sumo.lane.getLinks(other)))]


class Traffic(core.Simulator):
    """network: one that sumo-rl ships, such as cologne3 or ingolstadt7, or your own .sumocfg file
    seconds: the length of a game
    fixed_plan: ignore the agents
    """

    default_agents = {"light": "ppo:discount=0.9"}
    learn_games, test_games = 36, 5
    max_parallel = 1  # libsumo holds one simulation in a process; use --workers for more

    def __init__(self, network: str | Path = "cologne3", seconds: int = 3600, fixed_plan: bool = False):
        self.seconds, self.fixed_plan = seconds, fixed_plan
        # Turning vehicles can lock each other far from any light, so SUMO moves one on after five minutes.
        self.options = ["-c", str(configuration_of(network)), "--time-to-teleport", "300", "--no-warnings"]
        self.options += ["--no-step-log"]
        sumo.start(["sumo", *self.options])
        self.junctions = {name: Junction(name) for name in sumo.trafficlight.getIDList()}
        self.teams = dict.fromkeys(self.junctions, "light")

    def spaces_of(self, agent_id):
        junction = self.junctions[agent_id]
        return core.Spaces(core.ArraySpace(junction.state().shape), range(len(junction.greens)))

    def reset(self, game):
        sumo.load([*self.options, "--seed", str(game.seed)])
        self.now = self.waited = self.vehicles = 0
        for junction in self.junctions.values():
            junction.phase = 0
        return core.Step(self.states())

    def step(self, actions):
        for name in () if self.fixed_plan else actions:
            self.junctions[name].start_change(actions[name])
        self.simulate(YELLOW_SECONDS)
        for name in () if self.fixed_plan else actions:
            self.junctions[name].finish_change()
        self.simulate(DECISION_SECONDS - YELLOW_SECONDS)
        rewards = {name: junction.reward() for name, junction in self.junctions.items()}
        vehicles = self.vehicles + len(sumo.simulation.getPendingVehicles())
        figures = {"mean_waiting_time": self.waited / max(1, vehicles), "vehicles": vehicles}
        return core.Step(self.states(), rewards, truncated=self.now >= self.seconds, figures=figures)

    def simulate(self, seconds):
        """A vehicle waits while it stands anywhere in the network, or queues to enter it."""
        for _ in range(seconds):
            sumo.simulationStep()
            self.now += 1
            self.vehicles += sumo.simulation.getDepartedNumber()
            self.waited += sum(speed < 0.1 for speed in map(sumo.vehicle.getSpeed, sumo.vehicle.getIDList()))
            self.waited += len(sumo.simulation.getPendingVehicles())

    def states(self):
        return {name: junction.state() for name, junction in self.junctions.items()}

    def close(self):
        sumo.close()


class Rule(core.BaseControllerAgent):
    """Serves the longest queue. Where queues are equal, the present phase stays."""

    learns = False

    def act(self, state, legal_actions, explore):
        queues, is_present = state[: 2 * len(legal_actions)].reshape(2, -1)
        return max(legal_actions, key=lambda phase: (queues[phase], is_present[phase]))


def configuration_of(network):
    if Path(network).is_file():
        return network
    package = Path(importlib.util.find_spec("sumo_rl").origin).parent
    found = {file.stem: file for file in package.glob("nets/RESCO/*/*.sumocfg")}
    if str(network) not in found:
        raise core.UsageError(f"network must be a .sumocfg file or one of {', '.join(sorted(found))}")
    return found[str(network)]
