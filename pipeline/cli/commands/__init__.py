"""The commands, each as a function that adds its arguments and one that runs it.

A command imports what is slow only once its input has been checked.
"""
