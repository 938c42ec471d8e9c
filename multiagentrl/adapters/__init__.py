"""Drives a simulator, and speaks for it to a controller. It knows no game."""
