"""Reading a scenario's files: options, parameters, instances and configurations."""
