"""The names that users subclass and return. Nothing inside the package imports this module."""

from multiagentrl.adapters.driver import Result, Watcher
from multiagentrl.adapters.own_loop import BaseAdapterAgent
from multiagentrl.agents.base import BaseControllerAgent, Transition
from multiagentrl.agents.batch import BatchAgent, Decisions, Transitions
from multiagentrl.common.errors import MultiagentError, StoppedError, UsageError
from multiagentrl.common.pictures import Grid, Layer
from multiagentrl.common.spaces import (
    ArraySpace,
    DictSpace,
    DiscreteSpace,
    OneOfSpace,
    SequenceSpace,
    Spaces,
    TextSpace,
    TupleSpace,
)
from multiagentrl.common.terms import Box, Outcome, Parts, Phase
from multiagentrl.launch.api import BaseExperiment
from multiagentrl.simulators.base import Game, Simulator, Step
from multiagentrl.simulators.batch import BatchSimulator, BatchStep

__all__ = [
    "ArraySpace",
    "BaseAdapterAgent",
    "BaseControllerAgent",
    "BaseExperiment",
    "BatchAgent",
    "BatchSimulator",
    "BatchStep",
    "Box",
    "Decisions",
    "DictSpace",
    "DiscreteSpace",
    "Game",
    "Grid",
    "Layer",
    "MultiagentError",
    "OneOfSpace",
    "Outcome",
    "Parts",
    "Phase",
    "Result",
    "SequenceSpace",
    "Simulator",
    "Spaces",
    "Step",
    "StoppedError",
    "TextSpace",
    "Transition",
    "Transitions",
    "TupleSpace",
    "UsageError",
    "Watcher",
]
