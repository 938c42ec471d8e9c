"""The base classes of agents, general learners, and a module or folder for each game."""
