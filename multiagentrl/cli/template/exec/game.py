"""A simulator that speaks JSON lines: a seeker looks for a gem on a line. Rewrite it in any language."""

import json
import os
import random
import sys

DEFAULTS = {"size": 9, "max_steps": 20}  # these are the options of --set
options = DEFAULTS | json.loads(os.environ.get("MULTIAGENTRL_OPTIONS", "{}"))


def say(**fields):
    print(json.dumps(fields), flush=True)  # without the flush, the answer never arrives


say(
    teams={"red": "seeker"},  # each agent's id, and its team
    actions=["left", "right"],
    default_agents={"seeker": "q-learning"},
    options=DEFAULTS,
    pictures=True,
)
for line in sys.stdin:
    request = json.loads(line)
    if "reset" in request:  # all chance comes from the seed, so that one seed gives one result
        gem, place = random.Random(request["reset"]["seed"]).sample(range(options["size"]), 2)
        steps = 0
        say(states={"red": gem - place})
    elif "step" in request:
        move = 1 if request["step"]["red"] == "right" else -1
        place, steps = min(max(place + move, 0), options["size"] - 1), steps + 1
        say(
            states={"red": gem - place},  # whoever has a state here acts next
            rewards={"red": 10 if place == gem else -1},
            terminated=place == gem,
            truncated=steps == options["max_steps"],
        )
    else:  # a picture, for `multiagentrl watch` and --trace
        layers = [
            {"name": "gem", "cells": [[gem, 0]], "shape": "diamond", "color": "#ffc53d", "glyph": "*"},
            {"name": "red", "cells": [[place, 0]], "color": "#e5484d", "glyph": "R", "size": 0.7},
        ]
        say(picture={"width": options["size"], "height": 1, "layers": layers})
