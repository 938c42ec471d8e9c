"""What a person's pieces look like in PettingZoo's board games, whose agents' ids do not say."""

_COLORS = {"connect_four": ("red", "black"), "tictactoe": ("X", "O"), "chess": ("white", "black")}


def seat_colors(simulator: object) -> dict[str, str]:
    """By agent id."""
    env = getattr(simulator, "env", None)
    game = str(getattr(env, "metadata", {}).get("name", "")).rpartition("_v")[0]
    return dict(zip(getattr(env, "possible_agents", ()), _COLORS.get(game, ()), strict=False))
