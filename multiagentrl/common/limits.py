"""What one controller accepts. Each limit is far above real use; docs/running.md lists them."""

MESSAGE_BYTES = 256 * 2**20
MESSAGE_ITEMS = 10_000_000  # entries of lists and maps; an array counts as one
ADAPTERS = 1000
AGENTS = 10_000
TEAMS = 1000
GAMES = 2**30  # in a phase
GAMES_IN_FLIGHT = 65_536
SEATS = 2**18  # agents times games in flight
ACTIONS = 65_536
ACTION_PARTS = 10_000
FIGURES = 1000  # names, of a simulator
TABLE_BYTES = 2**30  # a team's states, or its legal-action flags, over all seats
NAME_BYTES = 1000  # of an agent, a team or a figure
SESSION_BYTES = 64
POLICY_BYTES = 16 * 2**30  # of all that one adapter sends
REWARD = 1e100  # in size; keeps sums and squares finite
REPLAY_FRAMES = 2000  # a longer game is recorded up to here, and then at its end
REPLAY_BYTES = 8 * 2**20
