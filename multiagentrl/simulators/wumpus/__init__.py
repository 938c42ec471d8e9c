"""Wumpus World, by the rules of UC Irvine's CS171 tournament."""

from multiagentrl.simulators.wumpus.simulator import WumpusWorld

__all__ = ["WumpusWorld"]
