"""Where runs happen: in this process, in local ones, or on the user's executor."""
