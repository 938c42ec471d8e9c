"""Joins a controller to an adapter: in one process, in two, or across a network."""
