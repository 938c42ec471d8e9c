"""Neural learners on PyTorch. Each module is imported only when its agent is asked for."""
