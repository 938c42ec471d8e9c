"""The agents that a controller knows. A message can only pick among them by name."""

from collections.abc import Iterable, Mapping
from functools import cached_property

from multiagentrl import catalog
from multiagentrl.agents.base import Agent, BaseControllerAgent
from multiagentrl.agents.batch import BatchAgent
from multiagentrl.common.errors import UsageError, require, unknown
from multiagentrl.common.loading import import_source, leaf_classes, load, plugins, subclasses_in


class Registry:
    def __init__(self, sources: Iterable[str] = (), classes: Mapping[str, type[Agent]] | None = None) -> None:
        """`sources` are files or modules. `classes` is a hosting script's own, and may grow."""
        self.sources = list(sources)
        self._hosted = {} if classes is None else classes
        self._imported: dict[str, type[Agent]] = {}
        self._renamed: dict[str, type[Agent]] = {}
        origins: dict[str, str] = {}
        for source in self.sources:
            if "::" in source:
                self._add_renamed(*source.rsplit("::", 1))
                continue
            found = subclasses_in(import_source(source), BaseControllerAgent, BatchAgent)
            require(found, f"{source} defines no subclass of core.BaseControllerAgent or core.BatchAgent")
            for name, agent_class in found.items():
                known = self._imported.setdefault(name, agent_class)
                first = origins.setdefault(name, source)
                require(known is agent_class, f"both {first} and {source} define an agent called {name}")

    def _add_renamed(self, source: str, name: str) -> None:
        """`FILE::NAME` is the file's one agent, which plays only where that name is asked for."""
        found = leaf_classes(import_source(source), BaseControllerAgent, BatchAgent)
        require(
            len(found) == 1, f"{source} must define one agent class, and has {', '.join(found) or 'none'}"
        )
        [self._renamed[name]] = found.values()

    @property
    def fallback(self) -> str:
        """Who plays a team that nobody has chosen an agent for: the user's agent, if there is just one."""
        return next(iter(self._imported)) if len(self._imported) == 1 else "random"

    @cached_property
    def _installed(self) -> dict[str, str]:
        return plugins("agents")

    def choices(self, game: str, team: str) -> dict[str, type[Agent] | str]:
        """Each agent that can play `team`, as a class or an import path."""
        own = load(catalog.GAMES[game].agents).get(team, {}) if game in catalog.GAMES else {}
        return {
            **self._installed,
            **catalog.GENERAL_AGENTS,
            **own,
            **self._imported,
            **self._renamed,
            **self._hosted,
        }

    def own_choices(self, game: str, team: str) -> list[str]:
        """The game's agents and the user's, without those that play any game."""
        general = Registry().choices("", "")
        return [name for name, found in self.choices(game, team).items() if general.get(name) != found]

    def find(self, game: str, team: str, name: str) -> type[Agent]:
        choices = self.choices(game, team)
        if name not in choices:
            raise UsageError(f"team {team}: {unknown_agent(name, choices)}")
        found = choices[name]
        return load(found) if isinstance(found, str) else found


def unknown_agent(name: str, known: Iterable[str]) -> str:
    return f"{unknown('agent', name, known)} The controller's --agents-from adds your own."
