"""The network, its losses and its learners. Nothing here knows of emulators or run folders."""
