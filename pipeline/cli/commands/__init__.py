"""One thin file a command. Each imports what is slow only once its input has been checked."""
