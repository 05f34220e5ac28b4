"""How any study goes over its samples: batches, resuming, ranks and cost estimates."""
