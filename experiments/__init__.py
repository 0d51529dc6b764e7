"""What is done with runs: exact solutions to compare them with."""
