"""One adapter's conversation: applies each of its messages, and answers those that ask for something."""

import logging
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from multiagentrl.common.errors import (
    AgentError,
    MultiagentError,
    ProtocolError,
    StoppedError,
    UsageError,
    unknown,
)
from multiagentrl.common.terms import OUTCOMES, AgentId, Array
from multiagentrl.controller import message_columns as read
from multiagentrl.controller.assignment import Assignment
from multiagentrl.controller.columns import column
from multiagentrl.controller.declarations import Declarations
from multiagentrl.controller.experiment import Experiment
from multiagentrl.controller.manager import ExperimentManager
from multiagentrl.controller.transitions import KEEP_LEGAL, NO_STATE, TransitionBuilder
from multiagentrl.messages import replies, requests
from multiagentrl.messages.codec import Encoder, UnsendableError
from multiagentrl.messages.order import STAGES, Stage
from multiagentrl.messages.schema import REQUESTS, name_of, read_message

log = logging.getLogger("multiagentrl.controller")

_Ask = tuple[TransitionBuilder, bool, Any, Any]  # who decides, whether to explore, the seats, and their reply


class Session:
    """Actions are chosen at a request's end, so that each agent answers all its states at once."""

    _declared: Declarations

    def __init__(self, manager: ExperimentManager, encoder: Encoder) -> None:
        self._manager, self._encode = manager, encoder.encode
        self.requests_answered = 0
        self.experiment: Any = None  # while it plays in one
        self.failure: MultiagentError | None = None
        self._results: replies.ResultsMessage | None = None  # of an experiment that it came too late for
        self._assignment, self._asks = Assignment(), list[_Ask]()
        self._places: dict[AgentId, tuple[TransitionBuilder, int]] = {}
        self.stage, self._allowed = Stage.NEW, STAGES[Stage.NEW]

    def answer(self, messages: list[Any]) -> list[Any]:
        answers: list[Any] = []
        self.requests_answered += 1
        try:
            if self.experiment is not None and self.experiment.failure is not None:
                raise self.experiment.failure
            for index, fields in enumerate(messages):
                message = None
                try:
                    message = read_message(fields, REQUESTS)
                    if (stage := self._allowed.get(type(message))) is not self.stage:
                        self._enter(stage, message)
                    answers += _HANDLERS[type(message)](self, message) or ()
                except ProtocolError as error:
                    name = "" if message is None else f" ({name_of(message)})"
                    raise ProtocolError(
                        f"message {index + 1}{name} of request {self.requests_answered}: {error}"
                    ) from None
            if (experiment := self.experiment) is not None:
                self._decide()
                if time.monotonic() >= experiment.next_update:
                    experiment.update()
                if frames := experiment.recorder.live_frames:
                    answers += frames
                    frames.clear()
                elif experiment.is_out_of_steps and self._assignment.in_flight:
                    answers.append(replies.EnoughMessage())
        except Exception as error:
            return [self._fail(error)]
        return answers or [replies.AckMessage()]

    def encode(self, answers: list[Any]) -> list[bytes]:
        try:
            return list(map(self._encode, answers))
        except UnsendableError as error:
            return self.encode([self._fail(AgentError(f"an agent's answer is not valid: {error}"))])

    def _enter(self, stage: Stage | None, message: Any = None) -> None:
        if stage is None:
            raise ProtocolError(f"{name_of(message)} cannot come {self.stage.value}")
        self.stage, self._allowed = stage, STAGES[stage]

    def _fail(self, error: Exception) -> replies.ErrorMessage:
        """End the session. An adapter's own mistake leaves a shared experiment to the others."""
        if isinstance(error, OSError) and error.filename:
            error = UsageError(f"cannot use {error.filename!s:.200}: {error.strerror}")
        if not isinstance(error, MultiagentError):
            error = MultiagentError(f"the controller failed:\n{''.join(traceback.format_exception(error))}")
        if self.experiment is None or isinstance(error, ProtocolError):
            log.warning("refused an adapter: %s", error)
        else:
            self.experiment.fail(error)
        self.close(str(error))
        self.failure = error
        return replies.ErrorMessage.of(error)

    def close(self, failure: str | None = None) -> None:
        experiment, self.experiment, self._places, self._asks = self.experiment, None, {}, []
        vars(self).pop("_declared", None)  # it may be large
        self._enter(Stage.CLOSED)
        if experiment is not None:
            self._manager.leave(experiment, self._assignment, failure)

    # Around the games.

    def _status(self, message: requests.StatusMessage) -> list[Any]:
        return [self._manager.activity()]

    def _open(self, message: requests.OpenMessage) -> None:
        self._declared = self._manager.admit(message)

    def _policy(self, message: requests.PolicyMessage) -> None:
        self._declared.add_policy_piece(message.team, message.data)

    def _start_experiment(self, message: requests.StartExperimentMessage) -> None:
        self._declared.add_agent(message)

    def _next_games(self, message: requests.NextGamesMessage) -> list[Any]:
        if self.experiment is not None:
            return [self.experiment.deal(self._assignment)]
        settings = self._declared.settings
        joined = self._manager.join(vars(self).pop("_declared"))
        if not isinstance(joined, Experiment):
            plan, self._results = joined
            self._enter(Stage.TOO_LATE)
            return [plan, replies.GamesMessage(None, [], [], 0, 0, 1.0)]
        self.experiment, self._places = joined, joined.teams.places
        self._assignment = joined.add_adapter(settings.wants_figures)
        answers: list[Any] = [joined.plan.describe(str(joined.folder.path), joined.first_notices)]
        if settings.has_global_state:
            answers.append(replies.NeedsMessage(joined.plan.uses_global_state))
        return [*answers, joined.deal(self._assignment)]

    def _finish_experiment(self, message: requests.FinishExperimentMessage) -> list[Any]:
        if message.agent_id is not None:  # one agent's goodbye
            return []
        self._decide()
        experiment = self.experiment
        self.close(message.failure)
        if experiment is None:
            return [self._results] if self._results else []
        if (
            message.failure is None
            and experiment.failure
            and not isinstance(experiment.failure, StoppedError)
        ):
            raise experiment.failure  # such as a full disk
        return [replies.ResultsMessage(experiment.is_finished, experiment.summary(), experiment.last_notices)]

    # In games. A single message finds one seat and a column finds many, and from there on they are alike.

    def _start_game(self, message: requests.StartGameMessage) -> None:
        game = self._assignment.meant_game(message.game, starting=True)
        if message.agent_id is None:
            return self._start_games(requests.StartGamesMessage([game]))
        if game not in self._assignment.in_flight:
            self.experiment.start_games(self._assignment, np.array([game]))
        if message.agent_id not in self._places:
            slot = self._assignment.in_flight[game]
            self.experiment.teams.give_birth(slot, message.agent_id, message.agent_team, message.member)
            return None
        builder, seat, _ = self._seat(game, message.agent_id)
        if seat % builder.size in builder.group.vacancies:
            raise ProtocolError(
                f"{message.agent_id} is a place, and an agent that is born there needs an id of its own"
            )
        return builder.join(np.array([seat]))

    def _start_games(self, message: requests.StartGamesMessage) -> None:
        slots = self.experiment.start_games(self._assignment, column("games", message.games, np.intp))
        for builder in self.experiment.teams.builders:
            builder.join(builder.declared_seats_by_slot[slots].ravel())

    def _state(self, message: requests.StateMessage) -> list[Any] | None:
        builder, seat, game = self._seat(message.game, message.agent_id)
        if builder.group.state_dtype is not None:
            raise read.not_records(builder)
        builder.report(seat, message.reward, message.state, message.legal_actions, message.wants_action)
        if not message.wants_action:
            return None
        self._asks.append(
            (builder, message.explore, seat, reply := replies.ActionMessage(game, message.agent_id, None))
        )
        return [reply]

    def _states(self, message: requests.StatesMessage) -> list[Any] | None:
        builder, seats = self._seats(message)
        if message.rewards is not None:
            read.pay(builder, seats, message.rewards)
        states = read.state_column(builder, message.states, len(seats))
        builder.report(seats, None, states, message.legal_actions, message.wants_action)
        if not message.wants_action:
            return None
        self._asks.append((builder, True, seats, reply := replies.ActionsMessage([])))
        return [reply]

    def _reward(self, message: requests.RewardMessage) -> None:
        builder, seat, _ = self._seat(message.game, message.agent_id)
        if message.reward is None:
            raise ProtocolError("Reward lacks the field reward")
        if message.state is not None and builder.group.state_dtype is not None:
            raise read.not_records(builder)
        legal = KEEP_LEGAL if message.legal_actions is None else message.legal_actions
        builder.report(seat, message.reward, NO_STATE if message.state is None else message.state, legal)
        if message.action is not None:
            builder.hosted.actions.set_executed(seat, message.action)

    def _rewards(self, message: requests.RewardsMessage) -> None:
        read.pay(*self._seats(message), message.rewards)

    def _info(self, message: requests.InfoMessage) -> None:
        times, global_states = (
            None if own is None else [own] for own in (message.time, message.global_state)
        )
        figures = {name: [value] for name, value in (message.figures or {}).items()}
        self._infos(
            requests.InfosMessage([self._assignment.meant_game(message.game)], times, figures, global_states)
        )

    def _infos(self, message: requests.InfosMessage) -> None:
        slots, known = (
            self._assignment.slots(column("games", message.games, np.intp)),
            self.experiment.teams.slots,
        )
        if message.times is not None:
            known.set_times(slots, column("times", message.times, np.float64, slots.shape))
        if message.global_states is not None:
            known.set_global_states(slots, read.objects("global_states", message.global_states, len(slots)))
        for name, values in (message.figures or {}).items():
            known.set_figures(slots, name, column(f"the figure {name}", values, np.float64, slots.shape))

    def _picture(self, message: requests.PictureMessage) -> None:
        if not isinstance(message.picture, dict | np.ndarray | str | None):
            raise ProtocolError("Picture.picture must be a map, an array or a string")
        [slot] = self._assignment.slots(np.array([self._assignment.meant_game(message.game)])).tolist()
        self.experiment.recorder.set_picture(slot, message.picture)

    def _finish_game(self, message: requests.FinishGameMessage) -> None:
        if (outcome := message.outcome or OUTCOMES[0]) not in OUTCOMES:
            raise ProtocolError(unknown("outcome", outcome, OUTCOMES))
        ending = np.array([message.truncated]), np.array([OUTCOMES.index(outcome)])
        self._decide()
        if message.agent_id is None:
            self.experiment.finish_games(
                self._assignment, np.array([self._assignment.meant_game(message.game)]), *ending
            )
        else:
            builder, seat, _ = self._seat(message.game, message.agent_id)
            builder.leave(np.array([seat]), *ending)

    def _finish_agents(self, message: requests.FinishAgentsMessage) -> None:
        self._decide()
        builder, seats = self._seats(message)
        read.refuse_repeats(builder, seats)
        builder.leave(seats, *read.endings(message, len(seats)))

    def _finish_games(self, message: requests.FinishGamesMessage) -> None:
        self._decide()
        games = column("games", message.games, np.intp)
        self.experiment.finish_games(self._assignment, games, *read.endings(message, len(games)))

    def _decide(self) -> None:
        """Fill in the replies to the states that want an action."""
        asks, self._asks = self._asks, []
        if len(asks) == 1 and type(asks[0][2]) is int and not self.experiment.recorder.replays:
            builder, explore, seat, reply = asks[0]
            reply.action = builder.decide(seat, explore)
            return
        grouped: dict[tuple[TransitionBuilder, bool], list[_Ask]] = {}
        for ask in asks:
            grouped.setdefault(ask[:2], []).append(ask)
        for (builder, explore), own in grouped.items():
            seats = np.concatenate([[seats] if type(seats) is int else seats for _, _, seats, _ in own])
            read.refuse_repeats(builder, seats)
            actions, row = builder.decide(seats, explore), 0
            self.experiment.recorder.note_moves(builder, seats, actions)
            for _, _, own_seats, reply in own:
                if type(own_seats) is int:
                    reply.action, row = actions[row], row + 1
                else:
                    reply.actions, row = actions[row : row + len(own_seats)], row + len(own_seats)
        if asks:
            self.experiment.recorder.end_tick()

    def _seat(self, game: int | None, agent_id: AgentId) -> tuple[TransitionBuilder, int, int]:
        if (slot := self._assignment.in_flight.get(game)) is None:  # type: ignore[arg-type]
            game = self._assignment.meant_game(game)
            slot = self._assignment.in_flight.get(game)
        if slot is None:
            slot = self._assignment.slots(np.array([game])).item()  # which says what is wrong
        if (place := self._places.get(agent_id)) is None:
            if born := self.experiment.teams.born_seat(slot, agent_id):
                return *born, game  # type: ignore[return-value]
            raise ProtocolError(
                f"agent {agent_id!r:.70} is not among those declared: {list(self._places)!r:.300}"
            )
        return place[0], slot * place[0].size + place[1], game  # type: ignore[return-value]

    def _seats(self, message: Any) -> tuple[TransitionBuilder, Array]:
        games = column("games", message.games, np.intp)
        builder, members = self.experiment.teams.locate(
            message.team, column("members", message.members, np.intp, games.shape)
        )
        return builder, self._assignment.slots(games) * builder.size + members


_HANDLERS: dict[type, Callable[[Session, Any], Any]] = {
    requests.StatusMessage: Session._status,
    requests.OpenMessage: Session._open,
    requests.PolicyMessage: Session._policy,
    requests.StartExperimentMessage: Session._start_experiment,
    requests.NextGamesMessage: Session._next_games,
    requests.StartGameMessage: Session._start_game,
    requests.StartGamesMessage: Session._start_games,
    requests.StateMessage: Session._state,
    requests.StatesMessage: Session._states,
    requests.RewardMessage: Session._reward,
    requests.RewardsMessage: Session._rewards,
    requests.InfoMessage: Session._info,
    requests.InfosMessage: Session._infos,
    requests.PictureMessage: Session._picture,
    requests.FinishGameMessage: Session._finish_game,
    requests.FinishAgentsMessage: Session._finish_agents,
    requests.FinishGamesMessage: Session._finish_games,
    requests.FinishExperimentMessage: Session._finish_experiment,
}
