"""The HTML report of a run. The modules make panels from what is stored, and `templates/` lays them out."""

import logging

# This comes before matplotlib is imported, which may log about its font cache or its settings folder.
logging.getLogger("matplotlib").setLevel(logging.ERROR)
