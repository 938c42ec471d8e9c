import multiagentrl

learned = multiagentrl.run("gym:Taxi-v4", "q-learning", learn_games=1500, test_games=0)
tested = multiagentrl.run("gym:Taxi-v4", policies=learned.folder, learn_games=0, test_games=200)

curve = learned.returns("agent", "learn")  # an array with each game's return
print(f"from {curve[:100].mean():.0f} to {tested.summary['test']['teams']['agent']['mean']:.0f}")
