"""The former place of the formats, until their importers take them from `upgrades`."""

from trainables.core.upgrades import *  # noqa: F403
