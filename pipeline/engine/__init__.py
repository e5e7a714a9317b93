"""Takes a run through its phases and trials. It emits events, and knows neither the terminal nor Ray."""
