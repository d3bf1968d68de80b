"""The live page: a watcher reads the store into scenes, and a server renders their parts."""
