"""What an experiment keeps in its run folder: results, replays, policies and checkpoints."""
