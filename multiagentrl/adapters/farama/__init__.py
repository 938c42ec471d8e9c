"""Runs Gymnasium and PettingZoo environments as simulators."""
