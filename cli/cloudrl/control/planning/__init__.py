"""Works out which runs a command must start, and refuses what cannot work. It only reads."""
