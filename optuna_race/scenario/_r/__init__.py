"""The part of R that irace's files use: its grammar, its values and their evaluation."""
