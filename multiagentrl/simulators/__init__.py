"""Game rules only: no messages and no agents."""
