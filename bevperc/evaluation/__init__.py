"""How good a run's results are: against labels, or against other results."""
