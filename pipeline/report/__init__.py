"""A run as one HTML page. The modules make panels from what is stored, and `templates/` lays them out."""

import logging

# Before its import, at which it may speak of its font cache or its settings folder.
logging.getLogger("matplotlib").setLevel(logging.ERROR)
