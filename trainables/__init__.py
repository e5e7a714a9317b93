"""How one stage trains: data, models, objectives, scoring and the loop."""
