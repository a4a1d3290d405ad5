"""What `optuna_race` and `hblemo_sampler` both need, so that neither imports the other."""
