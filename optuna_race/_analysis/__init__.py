"""What a study found, and checks of it on new runs."""
