"""Hosts agents: sessions, transitions, results and checkpoints. It knows no game."""
