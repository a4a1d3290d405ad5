"""The table of runs, what they are worth, and the slots that they are made on."""
