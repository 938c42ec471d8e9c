"""A snapshot of what a team has learned, with all that is needed to play it."""

from typing import IO, Any, Self

import msgspec
from msgspec.structs import asdict

from multiagentrl.common.errors import UsageError
from multiagentrl.storage.files import load


class Experience(msgspec.Struct, frozen=True):
    """How much a policy has learned from, over all the runs that led to it."""

    games: int = 0
    steps: int = 0
    worlds: int = 0  # the learn worlds below this number have been met


class GroupPolicy(msgspec.Struct):
    """The part for one group of alike agents."""

    actions: list[Any]  # which the policy's numbers refer to
    policy: Any  # from `get_policy`, or in a checkpoint from `get_checkpoint`
    agent_ids: list[int | str] = []
    declaration: dict[str, Any] = {}  # the group's spaces and constants, as in StartExperiment
    had_masks: bool | None = None  # whether its legal actions have ever varied, if that is known


class SavedPolicy(msgspec.Struct):
    agent: str  # NAME[:options]
    groups: list[GroupPolicy]
    team: str | None = None
    experience: Experience | None = None
    earlier: Experience = Experience()  # the share of it from before the run that saved this
    team_ids: list[int | str] = []  # in the order declared
    enemy_ids: list[int | str] = []
    test_options: dict[str, Any] = {}  # by which it was tested, where `agent` does not give them

    def plain(self) -> dict[str, Any]:
        """Most teams have one group, so the first group's fields stand at the top."""
        first, *others = map(asdict, self.groups)
        experience = self.experience and asdict(self.experience)
        own = {name: value for name, value in asdict(self).items() if name != "groups"}
        return (
            own | first | {"experience": experience, "earlier": asdict(self.earlier), "other_groups": others}
        )

    @classmethod
    def from_plain(cls, content: Any) -> Self:
        return msgspec.convert(content | {"groups": [content, *content.get("other_groups", ())]}, cls)

    @classmethod
    def read(cls, file: IO[bytes], source: object) -> Self:
        try:
            return cls.from_plain(load("policy", file, source))
        except (msgspec.ValidationError, TypeError, AttributeError):
            raise UsageError(f"{source} is damaged") from None
