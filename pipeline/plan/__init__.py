"""From a request to a checked plan, before anything is stored or started."""
