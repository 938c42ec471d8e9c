"""Pac-Man, by the rules of UC Berkeley's CS188, so that its mazes and results carry over."""

from multiagentrl.simulators.pacman.simulator import PacMan

__all__ = ["PacMan"]
