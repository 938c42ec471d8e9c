"""Plays several entries on identical test worlds, and ranks them."""
