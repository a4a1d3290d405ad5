"""Between an Optuna study and the core: its reader, its writer, its space and its files."""
