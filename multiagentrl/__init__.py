"""A multi-agent reinforcement-learning controller that any simulator can drive."""

__version__ = "0.1.0"
