"""Results of penalised fits."""
