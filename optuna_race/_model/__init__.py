"""The one model of the runs. The search, the winner, estimates and figures all ask it."""
