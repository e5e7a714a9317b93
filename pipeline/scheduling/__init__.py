"""Which trials get time: the pruning rules, and the cost model that they plan with."""
